"""Carries values of one annotation through JSON, and proves that they arrive equal."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import PurePath
from types import UnionType
from typing import Any, Union, get_args, get_origin

import msgspec
from msgspec import inspect as info

from jobkeep._encoding.cleaner import Cleaner, Refused, encode_cleaned
from jobkeep._encoding.models import fields_of, from_builtin, is_pydantic
from jobkeep._encoding.shapes import SIMPLE_TYPES, Shape, shape_of
from jobkeep._encoding.untyped import decode_json


class Converter:
    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        # msgspec takes few unions (not two dataclasses, nor str with Path): those are tried in order.
        self.alternatives = [annotation]
        if not _is_supported(annotation):
            members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
            self.alternatives = [member if _is_supported(member) else Any for member in members]
        self._decoders = [msgspec.json.Decoder(each, dec_hook=from_builtin) for each in self.alternatives]
        self.shape: Shape = shape_of(info.type_info(self.alternatives[0]))
        self.simple_types = SIMPLE_TYPES.intersection(self.shape)

    def holds_paths(self) -> bool:
        return any(_holds_paths(info.type_info(each), set()) for each in self.alternatives)

    def encode(self, value: Any, exact: bool) -> tuple[bytes, int]:
        """The JSON and the bytes removed. Raises unless decoding gives the sanitized value back."""
        cleaner = Cleaner(exact=exact)
        sent = cleaner.clean(value)
        encoded = encode_cleaned(Cleaner(sort_sets=True).clean(sent) if cleaner.saw_set else sent)
        try:
            received = self.decode(encoded)
        except Exception as error:
            raise Refused(f"does not fit its annotation: {error}") from None
        if change := _find_change(sent, received):
            raise Refused(f"would not reach the task as it is: {change}")
        return encoded, cleaner.removed

    def decode(self, raw: bytes | msgspec.Raw) -> Any:
        failures = []
        for annotation, decoder in zip(self.alternatives, self._decoders, strict=True):
            try:
                return _decode(raw, annotation, decoder)
            except msgspec.ValidationError as error:
                failures.append(str(error))
        raise msgspec.ValidationError("; ".join(failures))


def _decode(raw: bytes | msgspec.Raw, annotation: Any, decoder: msgspec.json.Decoder[Any]) -> Any:
    try:
        return decoder.decode(raw)
    except msgspec.ValidationError as error:
        if "out of range" not in str(error):
            raise
    # Other languages can enqueue numbers that msgspec does not read.
    return msgspec.convert(decode_json(bytes(raw)), annotation, str_keys=True, dec_hook=from_builtin)


def _is_supported(annotation: Any) -> bool:
    try:
        msgspec.json.Decoder(annotation)
        info.type_info(annotation)
    except Exception:
        return False
    return True


def _holds_paths(node: Any, seen: set[int]) -> bool:
    if isinstance(node, info.CustomType):
        return _mentions_path(node.cls, seen)
    if id(node) in seen or not isinstance(node, tuple | info.Type | info.Field):
        return False
    seen.add(id(node))
    parts = node if isinstance(node, tuple) else msgspec.structs.astuple(node)
    return any(_holds_paths(part, seen) for part in parts)


def _mentions_path(annotation: Any, seen: set[int]) -> bool:
    if not isinstance(annotation, type):
        return any(_mentions_path(part, seen) for part in get_args(annotation))
    if is_pydantic(annotation) and id(annotation) not in seen:
        seen.add(id(annotation))
        fields = annotation.model_fields.values()  # type: ignore[attr-defined]
        return any(_mentions_path(field.annotation, seen) for field in fields)
    return issubclass(annotation, PurePath)


def _find_change(sent: Any, received: Any, place: str = "") -> str | None:
    """Say where and how `received` differs, without quoting a value."""
    if sent == received:
        return None
    # In an hour that a clock change repeats, == is false between zones even for the same instant.
    if _is_aware(sent) and _is_aware(received) and not sent - received:
        return None
    where = f" at {place}" if place else ""
    if isinstance(sent, dict) and isinstance(received, dict):
        if sent.keys() != received.keys():
            return f"the keys{where} would change; use str keys, or an annotation such as dict[int, str]"
    elif type(sent) is not type(received):
        return (
            f"the {type(sent).__qualname__}{where} would arrive as {type(received).__qualname__}; "
            "pass that, or annotate the parameter with a type that restores it and exists at run time"
        )
    parts = list(_parts(sent, received))
    if not parts and fields_of(sent) is None:
        return f"the {type(sent).__qualname__}{where} would come back unequal"
    for step, before, after in parts:
        if change := _find_change(before, after, place + step):
            return change
    return None


def _is_aware(value: Any) -> bool:
    return isinstance(value, datetime) and value.utcoffset() is not None


def _parts(sent: Any, received: Any) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(sent, dict):
        yield from ((f"[{key!r:.40}]", item, received[key]) for key, item in sent.items())
    elif isinstance(sent, list | tuple) and len(sent) == len(received):
        yield from ((f"[{index}]", item, received[index]) for index, item in enumerate(sent))
    elif (fields := fields_of(sent)) is not None:
        # A model's private attributes count towards ==, and are not stored.
        if is_pydantic(type(sent)):
            fields["__pydantic_private__"] = sent.__pydantic_private__
        yield from ((f".{name}", item, getattr(received, name, None)) for name, item in fields.items())
