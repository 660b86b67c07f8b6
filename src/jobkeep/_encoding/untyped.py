"""Decodes stored JSON with no annotation to go by."""

import math
import re
from decimal import Decimal
from typing import Any

import msgspec

_decode = msgspec.json.Decoder().decode
_TOKEN = re.compile(rb'[\[\]{}]|"[^"\\]*(?:\\.[^"\\]*)*"|[^\s,:\[\]{}"]+')


def decode_json(raw: bytes | memoryview) -> Any:
    """Decode anything that `jsonb` accepts. A number too large for a `float` becomes a `Decimal`."""
    try:
        return _decode(raw)
    except (msgspec.ValidationError, RecursionError):
        return _decode_without_limits(raw)


def _decode_without_limits(raw: bytes | memoryview) -> Any:
    # An open object is a flat list of keys and values until its brace closes.
    unclosed: list[list[Any]] = [[]]
    for match in _TOKEN.finditer(raw):
        token = match[0]
        if token in (b"[", b"{"):
            unclosed.append([])
            continue
        value: Any
        if token == b"]":
            value = unclosed.pop()
        elif token == b"}":
            members = unclosed.pop()
            value = dict(zip(members[::2], members[1::2], strict=True))
        else:
            value = _decode_scalar(token)
        unclosed[-1].append(value)
    return unclosed[0][0]


def _decode_scalar(token: bytes) -> Any:
    try:
        return _decode(token)
    except msgspec.ValidationError:
        number = Decimal(token.decode())
        if token.lstrip(b"-").isdigit():
            return int(number)  # Unlike int(str), this has no cap on digits.
        return float(number) if math.isfinite(number) else number
