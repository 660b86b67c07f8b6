"""Encodes what a task returned."""

from typing import Any

from jobkeep._encoding.cleaner import Cleaner, encode_cleaned, explain
from jobkeep._encoding.plain import encode_plain
from jobkeep._encoding.repairs import Encoded, repairs_of
from jobkeep._encoding.shapes import ANY_JSON
from jobkeep._errors import ResultError

_NULL: Encoded = (b"null", ())


def encode_result(value: Any) -> Encoded:
    """The work is done by now, so a value is taken even if it comes back as another type."""
    if value is None:
        return _NULL
    if type(value) in ANY_JSON and (encoded := encode_plain("result", value, [(value, ANY_JSON)])):
        return encoded
    cleaner = Cleaner(merge_keys=True)
    try:
        return encode_cleaned(cleaner.clean(value)), repairs_of("result", cleaner.removed)
    except Exception as error:
        raise ResultError(f"the task's result cannot be stored: it {explain(error)}") from None
