"""The built-in adapters, and those that other packages add by the entry point `jobkeep.extract.adapters`."""

from __future__ import annotations

import functools

from jobkeep import ConfigurationError
from jobkeep.extract._values import Adapter
from jobkeep.extract.adapters.docx import DocxAdapter
from jobkeep.extract.adapters.html import HtmlAdapter
from jobkeep.extract.adapters.image import ImageAdapter
from jobkeep.extract.adapters.pdf import PdfAdapter
from jobkeep.extract.adapters.text import MarkdownAdapter, TextAdapter

ENTRY_POINT_GROUP = "jobkeep.extract.adapters"


def adapter_for(file_name: str) -> Adapter | None:
    """The first adapter that accepts the name and can run here; else the first that accepts it."""
    accepting = [adapter for adapter in _installed() if adapter.accepts(file_name.lower())]
    if len(accepting) > 1:
        accepting.sort(key=lambda adapter: adapter.unavailable() is not None)
    return accepting[0] if accepting else None


@functools.cache
def _installed() -> list[Adapter]:
    from importlib.metadata import entry_points

    added: list[Adapter] = []
    for entry_point in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda found: found.name):
        try:
            added.append(entry_point.load()())
        except Exception as error:
            raise ConfigurationError(
                f"the adapter {entry_point.value} cannot be loaded: {error!r}"
            ) from error
    return [
        *added,
        PdfAdapter(),
        DocxAdapter(),
        HtmlAdapter(),
        TextAdapter(),
        MarkdownAdapter(),
        ImageAdapter(),
    ]
