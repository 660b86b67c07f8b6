"""The quick way to encode: for values that are JSON already, as most are."""

from collections.abc import Iterable
from typing import Any

from jobkeep._encoding.limits import surely_within_limits
from jobkeep._encoding.models import encode
from jobkeep._encoding.repairs import Encoded, repairs_of
from jobkeep._encoding.sanitizer import NUL_ESCAPE, may_hold_nul, remove_nul_escapes
from jobkeep._encoding.shapes import Shape, fits


def encode_plain(field: str, document: Any, parts: Iterable[tuple[Any, Shape]]) -> Encoded | None:
    """Encode a document whose parts all have their shapes, or return `None` if it needs a closer look."""
    try:
        encoded = encode(document)  # First, because this is what finds cycles.
    except Exception:
        return None
    if not surely_within_limits(encoded) or not all(fits([value], shape) for value, shape in parts):
        return None
    return remove_nuls(field, encoded) if may_hold_nul(encoded) else (encoded, ())


def remove_nuls(field: str, encoded: bytes) -> Encoded:
    """Sanitize JSON from msgspec that has no NUL in any key."""
    clean = remove_nul_escapes(encoded)
    return clean, repairs_of(field, (len(encoded) - len(clean)) // len(NUL_ESCAPE))
