"""Word documents. Pages end where the author put a break, or where Word last saw one."""

from __future__ import annotations

import posixpath
import re
import zipfile
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

from jobkeep.extract._values import Page, Reason, Unreadable
from jobkeep.extract.adapters._base import BuiltInAdapter, head, misnamed, pages_after

if TYPE_CHECKING:
    from lxml.etree import _Element

_PROPERTIES = {
    "title": "Title",
    "creator": "Author",
    "subject": "Subject",
    "keywords": "Keywords",
    "created": "CreationDate",
    "modified": "ModDate",
}
_SIDE_PARTS = ("header", "footer", "footnotes", "endnotes", "comments")
# Tab stops, a second copy of a text box for older readers, and text that a tracked change took away.
_UNSHOWN = {"pPr", "Fallback", "del", "moveFrom"}
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-", "txbxContent": "\n"}
# XML forbids NUL, and some exporters write it all the same. A noncharacter carries it through the parser.
_NUL_REFERENCE = re.compile(rb"&#x?0+;")
_NUL_STAND_IN = "\ufdd0"
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"


class DocxAdapter(BuiltInAdapter):
    name = "docx"
    suffixes = (".docx", ".docm", ".dotx")
    libraries = ("lxml", "chardet")

    def metadata(self, file: BinaryIO) -> dict[str, str]:
        with _open(file) as package:
            return {
                _PROPERTIES[_local_name(element)]: element.text.replace(_NUL_STAND_IN, "\0")
                for part in _related(package, "", "core-properties")
                for element in _parse(package, part)
                if element.text and _local_name(element) in _PROPERTIES
            }

    def pages(self, file: BinaryIO, cursor: int | None) -> Iterator[tuple[Page, int]]:
        with _open(file) as package:
            main = next(_related(package, "", "officeDocument"), None)
            body = None if main is None else _parse(package, main)
            if main is None or body is None or _local_name(body) != "document":
                raise Unreadable(
                    Reason.MISNAMED, "not a Word document: it is a ZIP archive of something else"
                )
            texts = _page_texts(body)
            # The file does not say on which page a note is shown, so all of these follow the last one.
            side_texts = [
                "\n".join(_page_texts(_parse(package, part)))
                for kind in _SIDE_PARTS
                for part in _related(package, main, kind)
            ]
        texts[-1] = "\n".join(filter(None, [texts[-1], *dict.fromkeys(side_texts)]))
        return pages_after(texts, cursor)


def _open(file: BinaryIO) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(file)
    except zipfile.BadZipFile:
        start = head(file)
    if start.startswith(b"PK\x03\x04"):
        raise Unreadable(Reason.TRUNCATED, "the file ends before its table of contents")
    if start.startswith(_OLE_SIGNATURE):
        if "EncryptedPackage".encode("utf-16-le") in start + file.read():
            raise Unreadable(Reason.ENCRYPTED, "the document needs a password")
        raise Unreadable(Reason.MISNAMED, "not a .docx file: it looks like the older .doc format")
    raise misnamed(file, "a Word document")


def _related(package: zipfile.ZipFile, part: str, kind: str) -> Iterator[str]:
    """The parts of one kind that `part` refers to. The package itself is the part with no name."""
    folder, name = posixpath.split(part)
    relationships = posixpath.join(folder, "_rels", f"{name}.rels")
    if relationships in package.namelist():
        for relationship in _parse(package, relationships):
            if relationship.get("Type", "").endswith(f"/{kind}"):
                yield posixpath.normpath(posixpath.join(folder, relationship.get("Target", ""))).lstrip("/")


def _parse(package: zipfile.ZipFile, part: str) -> _Element:
    from lxml import etree

    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True, huge_tree=True)
    return etree.fromstring(_NUL_REFERENCE.sub(b"&#%d;" % ord(_NUL_STAND_IN), package.read(part)), parser)


def _local_name(element: _Element) -> str:
    # Transitional and Strict documents differ only in their namespaces.
    return str(element.tag).rpartition("}")[2]


def _page_texts(root: _Element) -> list[str]:
    from lxml import etree

    pages: list[list[str]] = [[]]
    has_text = False
    walker = etree.iterwalk(root, events=("start", "end"))
    for event, element in walker:
        name, parts = _local_name(element), pages[-1]
        if event == "end":
            if name == "p":
                parts.append("\n")
            elif name in ("tc", "tr") and parts and parts[-1] in ("\n", "\t"):
                parts[-1] = "\t" if name == "tc" else "\n"
        elif name in _UNSHOWN:
            walker.skip_subtree()
        elif name == "t" and element.text:
            parts.append(element.text)
            has_text = True
        elif name == "lastRenderedPageBreak" or (name == "br" and "page" in element.values()):
            # Word notes the author's own break once more, where it saw the next page begin.
            if has_text or name == "br":
                pages.append([])
                has_text = False
        elif name in _CHARACTERS:
            parts.append(_CHARACTERS[name])
    return ["".join(parts).replace(_NUL_STAND_IN, "\0").strip() for parts in pages]
