"""Turns PDFium's list of a page's characters into the text that a reader sees."""

from __future__ import annotations

import ctypes
import re
import sys
from collections.abc import Callable
from typing import Any

import pypdfium2.raw as pdfium

# PDFium gives U+FFFE, or character by character U+0002, both for a hyphen that ends a line and for a NUL.
_MARK = re.compile("[\ufffe\x02]")
_CJK = re.compile("[\u3040-\u30ff\u3400-\u9fff]")
_LINE = re.compile(r"[^\r\n]+")


def page_text(page: Any) -> str:
    text_page = pdfium.FPDFText_LoadPage(page)
    try:
        characters = _characters(text_page)
        may_be_vertical = not characters.isascii() and _CJK.search(characters)
        spans = _reading_order(text_page, characters) if may_be_vertical else [(0, len(characters))]
        text = "\n".join(_without_marks(text_page, characters, start, end) for start, end in spans)
    finally:
        pdfium.FPDFText_ClosePage(text_page)
    return text.replace("\r\n", "\n")


def utf16_string(getter: Callable[..., int], *arguments: Any) -> str:
    """Calls one of PDFium's getters. The string is read to its stated length, and not to the first NUL."""
    size = getter(*arguments, None, 0)
    if size <= 2:
        return ""
    buffer = bytearray(size)
    getter(*arguments, _pointer(buffer), size)
    return buffer[:-2].decode("utf-16-le", "surrogatepass")


def _pointer(buffer: bytearray) -> Any:
    # A ctypes array would need a new class for each length.
    return ctypes.byref(ctypes.c_ushort.from_buffer(buffer))


def _characters(text_page: Any) -> str:
    """A string in which each character has the index that PDFium knows it by."""
    count = pdfium.FPDFText_CountChars(text_page)
    if count <= 0:
        return ""
    buffer = bytearray(2 * (count + 1))
    written = pdfium.FPDFText_GetText(text_page, 0, count, _pointer(buffer)) - 1
    text = buffer[: 2 * written].decode("utf-16-le", "surrogatepass")
    if len(text) == count:
        return text
    # The quick call leaves out some characters, among them NUL and those above U+FFFF.
    codes = (pdfium.FPDFText_GetUnicode(text_page, index) for index in range(count))
    return "".join(chr(code if code <= sys.maxunicode else 0) for code in codes)


def _without_marks(text_page: Any, characters: str, start: int, end: int) -> str:
    def resolve(mark: re.Match[str]) -> str:
        index = start + mark.start()
        if not pdfium.FPDFText_IsHyphen(text_page, index):
            return "\0" if mark[0] == "\ufffe" else ""
        before, after = characters[index - 1 : index], characters[index + 1 : index + 2]
        # No word is divided before a digit or a capital, so the hyphen of "COVID-19" or "non-English" stays.
        return "-" if after.isdigit() or (before.islower() and after.isupper()) else ""

    span = characters[start:end]
    return _MARK.sub(resolve, span) if "\ufffe" in span or "\x02" in span else span


def _reading_order(text_page: Any, characters: str) -> list[tuple[int, int]]:
    """The spans of the lines. PDFium orders vertical ones from the left, but they are read from the right."""
    ordered: list[tuple[int, int]] = []
    columns: list[tuple[float, tuple[int, int]]] = []
    top = 0.0
    for line in _LINE.finditer(characters):
        (x, y), (last_x, last_y) = _origin(text_page, line.start()), _origin(text_page, line.end() - 1)
        is_column = y - last_y > 4 * abs(x - last_x)
        if not is_column or abs(y - top) > 1 or (columns and x <= columns[-1][0]):
            ordered += [span for _, span in reversed(columns)]
            columns = []
        if is_column:
            columns.append((x, line.span()))
            top = y
        else:
            ordered.append(line.span())
    return ordered + [span for _, span in reversed(columns)]


def _origin(text_page: Any, index: int) -> tuple[float, float]:
    x, y = ctypes.c_double(), ctypes.c_double()
    pdfium.FPDFText_GetCharOrigin(text_page, index, x, y)
    return x.value, y.value
