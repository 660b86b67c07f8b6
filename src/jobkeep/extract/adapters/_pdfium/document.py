"""An open PDF, safe to use beside others in any thread."""

from __future__ import annotations

import ctypes
import math
import os
import threading
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any, BinaryIO, Self

import pypdfium2
import pypdfium2.raw as pdfium

from jobkeep.extract._values import Reason, Unreadable
from jobkeep.extract.adapters import ocr
from jobkeep.extract.adapters._base import head, misnamed
from jobkeep.extract.adapters._pdfium.fonts import stand_ins
from jobkeep.extract.adapters._pdfium.text import page_text, utf16_string

if TYPE_CHECKING:
    from PIL.Image import Image

# PDFium is not thread-safe, even between documents. Reentrant, as the garbage collector may close one.
_LOCK = threading.RLock()
_METADATA_KEYS = ("Title", "Author", "Subject", "Keywords", "Creator", "Producer", "CreationDate", "ModDate")
# A scan may bear a line of real text, such as a page number or the scanner's name.
_LONGEST_STAMP = 50
_OCR_DPI = 300
_OCR_MOST_PIXELS = 40_000_000
_TAIL_BLOCK = 4096
# From a file, PDFium reads a few hundred bytes at a time, each through a call to Python.
_LARGEST_IN_MEMORY = 4 * 2**20
_TYPED_FIELDS = (
    pdfium.FPDF_FORMFIELD_TEXTFIELD,
    pdfium.FPDF_FORMFIELD_COMBOBOX,
    pdfium.FPDF_FORMFIELD_LISTBOX,
)
_PASSWORD_FLAG = 1 << 13


class PdfFile:
    def __init__(self, file: BinaryIO) -> None:
        self.size = file.seek(0, os.SEEK_END)
        if b"%PDF" not in head(file):
            raise misnamed(file, "a PDF")
        # PDFium opens some files that were cut short, and shows the missing pages as blank.
        if not _has_trailer(file, self.size):
            raise Unreadable(Reason.TRUNCATED, "the file ends before the PDF does")
        file.seek(0)
        content = file.read() if self.size <= _LARGEST_IN_MEMORY else file
        with _LOCK, stand_ins():
            try:
                self._document = pypdfium2.PdfDocument(content)
            except pypdfium2.PdfiumError as error:
                if error.err_code in (pdfium.FPDF_ERR_PASSWORD, pdfium.FPDF_ERR_SECURITY):
                    raise Unreadable(Reason.ENCRYPTED, "the PDF needs a password or a certificate") from None
                raise Unreadable(Reason.DAMAGED, "the PDF is broken, or has no pages") from None
            if self._document.get_formtype() == pdfium.FORMTYPE_ACRO_FORM:
                self._document.init_forms()
            self.page_count: int = len(self._document)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with _LOCK:
            self._document.close()

    def metadata(self) -> dict[str, str]:
        with _LOCK:
            handle = self._document.raw
            return {
                key: utf16_string(pdfium.FPDF_GetMetaText, handle, key.encode()) for key in _METADATA_KEYS
            }

    def read_page(self, index: int) -> tuple[str, bool]:
        """The page's text, and whether there is a picture that only OCR can read."""
        with _LOCK, stand_ins():
            # A bare handle, which is quicker to make and close than pypdfium2's page object.
            page = pdfium.FPDF_LoadPage(self._document.raw, index)
            if not page:
                raise Unreadable(Reason.DAMAGED, f"page {index + 1} of {self.page_count} is broken")
            try:
                text = page_text(page)
                is_picture = _is_picture(page, len(text.strip()))
                return "\n".join(filter(None, [text, *self._typed_texts(page)])), is_picture
            finally:
                pdfium.FPDF_ClosePage(page)

    def render(self, index: int) -> tuple[Image, int]:
        """The page in greyscale, and its dots to the inch."""
        with _LOCK, stand_ins(), closing(self._document[index]) as page:
            width, height = page.get_size()
            scale = min(
                _OCR_DPI / 72,
                math.sqrt(_OCR_MOST_PIXELS / (width * height)),
                ocr.LONGEST_SIDE / max(width, height),
            )
            with closing(page.render(scale, grayscale=True, may_draw_forms=False)) as bitmap:
                return bitmap.to_pil().copy(), max(70, round(scale * 72))

    def _typed_texts(self, page: Any) -> Iterator[str]:
        """What was typed into the page's form fields and text boxes, which is no part of its content."""
        form = self._document.formenv
        for index in range(pdfium.FPDFPage_GetAnnotCount(page)):
            annotation = pdfium.FPDFPage_GetAnnot(page, index)
            text = _typed_text(form, annotation)
            pdfium.FPDFPage_CloseAnnot(annotation)
            yield text


def _typed_text(form: Any, annotation: Any) -> str:
    kind = pdfium.FPDFAnnot_GetSubtype(annotation)
    if kind == pdfium.FPDF_ANNOT_FREETEXT:
        return utf16_string(pdfium.FPDFAnnot_GetStringValue, annotation, b"Contents")
    if kind != pdfium.FPDF_ANNOT_WIDGET or not _shows_typed_text(form, annotation):
        return ""
    if form:
        return utf16_string(pdfium.FPDFAnnot_GetFormFieldValue, form, annotation)
    # Tools that merge files often keep the fields and lose the form.
    return utf16_string(pdfium.FPDFAnnot_GetStringValue, annotation, b"V")


def _shows_typed_text(form: Any, widget: Any) -> bool:
    if pdfium.FPDFAnnot_GetFlags(widget) & pdfium.FPDF_ANNOT_FLAG_HIDDEN:
        return False
    if not form:
        return utf16_string(pdfium.FPDFAnnot_GetStringValue, widget, b"FT") in ("Tx", "Ch")
    is_password = pdfium.FPDFAnnot_GetFormFieldFlags(form, widget) & _PASSWORD_FLAG
    return pdfium.FPDFAnnot_GetFormFieldType(form, widget) in _TYPED_FIELDS and not is_password


def _is_picture(page: Any, text_length: int) -> bool:
    if text_length > _LONGEST_STAMP:
        return False
    pictured_area = 0.0
    edges = [ctypes.c_float() for _ in range(4)]
    for index in range(pdfium.FPDFPage_CountObjects(page)):
        drawn = pdfium.FPDFPage_GetObject(page, index)
        # With no text at all, even lines may be letters that were turned into outlines.
        if not text_length and pdfium.FPDFPageObj_GetType(drawn) != pdfium.FPDF_PAGEOBJ_TEXT:
            return True
        if _has_image(drawn) and pdfium.FPDFPageObj_GetBounds(drawn, *edges):
            left, bottom, right, top = (edge.value for edge in edges)
            pictured_area += (right - left) * (top - bottom)
    return bool(pictured_area > pdfium.FPDF_GetPageWidthF(page) * pdfium.FPDF_GetPageHeightF(page) / 2)


def _has_image(drawn: Any) -> bool:
    kind = pdfium.FPDFPageObj_GetType(drawn)
    if kind == pdfium.FPDF_PAGEOBJ_FORM:
        count = pdfium.FPDFFormObj_CountObjects(drawn)
        return any(_has_image(pdfium.FPDFFormObj_GetObject(drawn, index)) for index in range(count))
    return bool(kind == pdfium.FPDF_PAGEOBJ_IMAGE)


def _has_trailer(file: BinaryIO, size: int) -> bool:
    """Whether something that ends a PDF comes after its last object, however much padding follows."""
    for end in range(size, 0, -_TAIL_BLOCK):
        file.seek(max(0, end - _TAIL_BLOCK))
        block = file.read(_TAIL_BLOCK + len(b"startxref"))
        ending = max(block.rfind(word) for word in (b"%%EOF", b"startxref", b"trailer"))
        last_object = block.rfind(b" 0 obj")
        if ending != last_object:
            return ending > last_object
    return False
