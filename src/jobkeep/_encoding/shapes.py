"""Recognizes values that JSON carries unchanged, so that they need no trial decoding."""

import gc
import math
from itertools import chain
from types import NoneType
from typing import Any, TypeAlias

from msgspec import inspect as info

from jobkeep._encoding.limits import MAX_DEPTH

# The exact types that may stand in one place, and for list and dict what may stand inside.
Shape: TypeAlias = "dict[type, Shape]"

ANY_JSON: Shape = {str: {}, int: {}, float: {}, bool: {}, NoneType: {}}
ANY_JSON[list] = ANY_JSON[dict] = ANY_JSON

# Values of these types need no look at their content before they are encoded.
SIMPLE_TYPES: frozenset[type] = frozenset({str, int, bool, NoneType})

_UNCONSTRAINED: list[tuple[info.Type, type]] = [
    (info.StrType(), str),
    (info.IntType(), int),
    (info.FloatType(), float),
    (info.BoolType(), bool),
    (info.NoneType(), NoneType),
]


def shape_of(annotation: info.Type) -> Shape:
    """The plain values that `annotation` is sure to give back as they were."""
    match annotation:
        case info.AnyType():
            return ANY_JSON
        case info.UnionType(types=members):
            return {kind: inner for member in members for kind, inner in shape_of(member).items()}
        case info.ListType(item_type=item, min_length=None, max_length=None):
            return {list: shape_of(item)}
        case info.DictType(key_type=key, value_type=item, min_length=None, max_length=None):
            return {dict: shape_of(item)} if str in shape_of(key) else {}
    return {kind: {} for plain, kind in _UNCONSTRAINED if annotation == plain}


def fits(values: list[Any], shape: Shape, depth: int = 0) -> bool:
    """Whether all values have the shape, finite floats, NUL-free `str` keys and a permitted depth.

    The values must have no cycles. A whole level is taken at once, which keeps the loops in C.
    """
    kinds = set(map(type, values))
    if not kinds <= shape.keys():
        return False
    if float in kinds and not all(map(math.isfinite, only(float, values, kinds))):
        return False
    if dict not in kinds and list not in kinds:
        return True
    if depth == MAX_DEPTH or (dict in kinds and not have_plain_keys(only(dict, values, kinds))):
        return False
    # The referents of a list are its items, those of a dict its values, and scalars have none.
    if shape is ANY_JSON:
        return fits(gc.get_referents(*values), shape, depth + 1)
    return all(
        fits(gc.get_referents(*only(kind, values, kinds)), shape[kind], depth + 1)
        for kind in kinds & {list, dict}
    )


def only(kind: type, values: list[Any], kinds: set[type]) -> list[Any]:
    return values if len(kinds) == 1 else [value for value in values if type(value) is kind]


def have_plain_keys(dicts: list[dict[Any, Any]]) -> bool:
    try:
        return "\0" not in "".join(chain.from_iterable(dicts))
    except TypeError:
        return False
