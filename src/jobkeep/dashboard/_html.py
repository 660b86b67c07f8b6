"""Builds HTML. Text is escaped unless it was made here, so job data cannot become markup."""

from __future__ import annotations

import re
from collections.abc import Iterable
from html import escape
from typing import TypeAlias

_VOID = {"input", "link", "meta"}
# Control codes, marks that reorder the text around them, and lone surrogates.
_HIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Html(str):
    __slots__ = ()


Content: TypeAlias = "str | Iterable[Content] | None"


def tag(selector: str, /, *children: Content, **attributes: object) -> Html:
    """`tag("a.button", "Go", href=...)`. An attribute that is None or False is left out."""
    name, *classes = selector.split(".")
    opening = name + (f' class="{escape(" ".join(classes))}"' if classes else "")
    for key, value in attributes.items():
        if value is not None and value is not False:
            opening += f' {key.replace("_", "-")}="{"" if value is True else _text(str(value))}"'
    return Html(f"<{opening}>" if name in _VOID else f"<{opening}>{_render(children)}</{name}>")


def _render(content: Content) -> str:
    if isinstance(content, Html):
        return content
    if isinstance(content, str):
        return _text(content)
    return "" if content is None else "".join(map(_render, content))


def _text(text: str) -> str:
    return escape(_HIDDEN.sub(lambda found: ascii(found[0])[1:-1], text))
