"""HTML, as one page of the text that a browser would show."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

from jobkeep import sanitize_text
from jobkeep.extract._values import Page, Repair
from jobkeep.extract.adapters._base import BuiltInAdapter, once_per_file, read_text

if TYPE_CHECKING:
    from selectolax.lexbor import LexborNode

_UNSHOWN = {"head", "script", "style", "template", "iframe", "noembed"}
_BLOCK = re.compile(
    "address|article|aside|blockquote|br|button|caption|center|d[dlt]|details|div|fieldset|figcaption|figure"
    "|footer|form|h[1-6r]|header|legend|li|main|nav|[ou]l|option|p|pre|section|summary|table|text|textarea|tr"
)
_SPACE = re.compile(r"[ \t\n\r\f]+")
_META_NAMES = {"author": "Author", "description": "Subject", "keywords": "Keywords", "generator": "Creator"}


class HtmlAdapter(BuiltInAdapter):
    name = "html"
    suffixes = (".html", ".htm", ".xhtml")
    libraries = ("selectolax", "chardet", "ftfy")

    def metadata(self, file: BinaryIO) -> dict[str, str]:
        root, encoding, _ = _parse(file)
        found = {"Encoding": encoding}
        if title := root.css_first("head title"):
            found["Title"] = _SPACE.sub(" ", title.text())
        for meta in root.css("meta[name][content]"):
            if key := _META_NAMES.get((meta.attributes["name"] or "").lower()):
                found[key] = meta.attributes["content"] or ""
        return found

    def pages(self, file: BinaryIO, cursor: int | None) -> Iterator[tuple[Page, int]]:
        if cursor is None:
            root, _, removed = _parse(file)
            yield Page(_shown_text(root), page_count=1, repairs=(Repair("text", removed),)), 1


@once_per_file
def _parse(file: BinaryIO) -> tuple[LexborNode, str, int]:
    """The tree, the file's encoding, and how many NULs and undecodable bytes were deleted."""
    from selectolax.lexbor import LexborHTMLParser

    text, encoding = read_text(file)
    # The parser would drop some of these unseen, and turn others into U+FFFD.
    clean = sanitize_text(text)
    # XHTML's <script/> would swallow all that follows.
    markup = re.sub(r"<(script|title|textarea|iframe|style)\b[^<>]*/>", "", clean)
    root = LexborHTMLParser(markup).root
    assert root is not None, "an HTML parser always makes an <html> element"
    return root, encoding, len(text) - len(clean)


def _shown_text(root: LexborNode) -> str:
    parts = ["\n"]
    # No recursion: old pages leave thousands of <font> tags open. A string is what follows an element.
    pending: list[tuple[LexborNode | str, bool]] = [(root, False)]
    while pending:
        node, preformatted = pending.pop()
        if isinstance(node, str):
            _separate(parts, node)
        elif node.is_text_node:
            text = node.text_content or ""
            if not preformatted:
                text = _SPACE.sub(" ", text)
                text = text.lstrip(" ") if parts[-1][-1:] in " \t\n" else text
            if text:
                parts.append(text)
        elif node.is_element_node and (tag := node.tag or "") not in _UNSHOWN:
            if _BLOCK.fullmatch(tag):
                _separate(parts, "\n")
                pending.append(("\n", False))
            elif tag in ("td", "th"):
                pending.append(("\t", False))
            children = reversed(list(node.iter(include_text=True)))
            pending.extend((child, preformatted or tag == "pre") for child in children)
    return "".join(parts).strip()


def _separate(parts: list[str], separator: str) -> None:
    if not parts[-1].endswith("\n"):
        parts[-1] = parts[-1].rstrip(" \t") + separator
