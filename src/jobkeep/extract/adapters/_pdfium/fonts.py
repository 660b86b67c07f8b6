"""Keeps PDFium from dropping text whose font is not embedded in the file.

PDFium leaves out of a page's text every run of glyphs that has no ink, and a glyph that its substitute
font lacks has none. So it is handed a stand-in font, in which every character is a filled box. That also
makes a file's text the same on every machine, whichever fonts are installed.
"""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import pypdfium2
import pypdfium2.raw as pdfium

# A file may use these without stating their widths, from which PDFium tells where words end.
_STANDARD_FONTS = (
    *(f"{family}{style}" for family in ("Courier", "Helvetica") for style in ("", "-Bold")),
    *(f"{family}-{style}" for family in ("Courier", "Helvetica") for style in ("Oblique", "BoldOblique")),
    *(f"Times-{style}" for style in ("Roman", "Bold", "Italic", "BoldItalic")),
)
_LATIN = sorted(set(map(ord, bytes(range(32, 256)).decode("cp1252", "ignore"))))
_EM, _ASCENT, _DESCENT, _BOX_WIDTH = 1000, 700, -100, 220
_WHOLE_FILE = 0


@contextmanager
def stand_ins() -> Iterator[None]:
    """Fonts that are loaded in this block get stand-ins. Other users of PDFium keep the real ones."""
    provider = _provider()
    was_active, provider.active = provider.active, True
    try:
        yield
    finally:
        provider.active = was_active


@functools.cache
def _provider() -> _FontProvider:
    provider = _FontProvider()
    provider.setup()
    provider.measure_standard_fonts()
    return provider


class _FontProvider(pypdfium2.PdfSysfontBase):  # type: ignore[misc]
    """The callbacks of PDFium's `FPDF_SYSFONTINFO`. Stand-ins have small handles; others have pointers."""

    def __init__(self) -> None:
        super().__init__()
        self.active = False
        self._measuring = False
        self._fonts = {1: _box_font({})}
        self._handles: dict[bytes, int] = {}

    def measure_standard_fonts(self) -> None:
        self._measuring = True
        with closing(pypdfium2.PdfDocument.new()) as document:
            for handle, name in enumerate(_STANDARD_FONTS, 2):
                self._fonts[handle] = _box_font(_widths(document, name))
                self._handles[name.encode()] = handle
        self._measuring = False

    def MapFont(
        self, _: Any, weight: int, italic: int, charset: int, pitch: int, face: Any, exact: Any
    ) -> Any:
        if self._measuring:
            return None
        if self.active:
            return self._handles.get(ctypes.string_at(face), 1)
        return super().MapFont(_, weight, italic, charset, pitch, face, exact)

    def GetFontData(self, _: Any, handle: int, table: int, buffer: Any, size: int) -> Any:
        if handle not in self._fonts:
            return super().GetFontData(_, handle, table, buffer, size)
        return _give(self._fonts[handle] if table == _WHOLE_FILE else b"", buffer, size)

    def GetFaceName(self, _: Any, handle: int, buffer: Any, size: int) -> Any:
        if handle not in self._fonts:
            return super().GetFaceName(_, handle, buffer, size)
        # PDFium caches a font by this name.
        return _give(b"StandIn%d" % handle, buffer, size)

    def GetFontCharset(self, _: Any, handle: int) -> Any:
        return 0 if handle in self._fonts else super().GetFontCharset(_, handle)

    def DeleteFont(self, _: Any, handle: int) -> None:
        if handle not in self._fonts:
            super().DeleteFont(_, handle)


def _give(data: bytes, buffer: Any, size: int) -> int:
    if buffer and size >= len(data):
        ctypes.memmove(buffer, data, len(data))
    return len(data)


def _widths(document: pypdfium2.PdfDocument, name: str) -> dict[int, int]:
    font = pdfium.FPDFText_LoadStandardFont(document, name.encode())
    width = ctypes.c_float()
    widths = {
        code: round(width.value) for code in _LATIN if pdfium.FPDFFont_GetGlyphWidth(font, code, _EM, width)
    }
    pdfium.FPDFFont_Close(font)
    return widths


def _box_font(widths: dict[int, int]) -> bytes:
    """A TrueType font of boxes. Characters that are not in `widths` share one that is half an em wide."""
    advances = [0, _EM // 2, *widths.values()]  # Glyph 0 means "missing" to PDFium.
    count = len(advances)
    ranges, start = [], 0
    for glyph, code in enumerate(widths, 2):
        ranges += [(start, code - 1, 1), (code, code, glyph)]
        start = code + 1
    ranges.append((start, sys.maxunicode, 1))
    groups = [struct.pack(">3I", first, last, glyph) for first, last, glyph in ranges if first <= last]
    bounds = (0, _DESCENT, _BOX_WIDTH, _ASCENT)
    height = _ASCENT - _DESCENT
    # One contour of four points on the curve, given as steps in x and then steps in y.
    box = struct.pack(">5h2H4B", 1, *bounds, 3, 0, 1, 1, 1, 1)
    box += struct.pack(">8h2x", 0, 0, _BOX_WIDTH, 0, _DESCENT, height, 0, -height)
    tables = {
        # Format 13 maps each range of characters to one glyph.
        b"cmap": struct.pack(">4HI2H3I", 0, 1, 3, 10, 12, 13, 0, 16 + 12 * len(groups), 0, len(groups))
        + b"".join(groups),
        b"glyf": box * count,
        b"head": struct.pack(">4I2H16x4h5H", 0x10000, 0x10000, 0, 0x5F0F3CF5, 0, _EM, *bounds, 0, 8, 2, 1, 0),
        b"hhea": struct.pack(">I3hH22xH", 0x10000, _ASCENT, _DESCENT, 0, _EM, count),
        b"hmtx": b"".join(struct.pack(">2H", width, 0) for width in advances),
        b"loca": struct.pack(f">{count + 1}I", *range(0, len(box) * (count + 1), len(box))),
        b"maxp": struct.pack(">I3H22x", 0x10000, count, 4, 1),
    }
    directory = struct.pack(">I4H", 0x10000, len(tables), 64, 2, 48)
    offset = len(directory) + 16 * len(tables)
    for tag, table in tables.items():
        directory += struct.pack(">4s3I", tag, 0, offset, len(table))
        offset += len(table)
    return directory + b"".join(tables.values())
