"""What sanitizing 1 MB of arguments costs on the enqueue path, next to encoding them. Needs no database.

python benchmarks/sanitize.py
"""

import timeit
import tracemalloc
from collections.abc import Callable
from typing import Any

import msgspec

from jobkeep._encoding import Signature
from jobkeep._encoding.plain import remove_nuls
from jobkeep._encoding.sanitizer import may_hold_nul

WORDS = "the quick brown fox jumps over the lazy dog " * 11_364
RECORDS = [{"id": n, "name": f"user {n}", "note": 'said "hi"\n', "at": [1.5, 2]} for n in range(15_000)]
PAYLOADS = {
    "text": WORDS + WORDS,
    "text with line breaks": (WORDS + WORDS).replace("dog ", "dog\n"),
    "text outside ASCII": (WORDS + WORDS).replace("the ", "é€"),
    "15,000 records": RECORDS,
    "text, one NUL": WORDS + "\0" + WORDS,
    "15,000 records, one NUL": [*RECORDS, {"note": "\0"}],
}


def sanitize(encoded: bytes) -> object:
    """The step that enqueue runs on what msgspec wrote."""
    return remove_nuls("args", encoded) if may_hold_nul(encoded) else encoded


def microseconds(action: Callable[[], object]) -> float:
    return min(timeit.repeat(action, number=5, repeat=20)) / 5 * 1e6


def copies(encoded: bytes) -> float:
    tracemalloc.start()
    sanitize(encoded)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / len(encoded)


def row(name: str, payload: Any) -> str:
    signature = Signature(lambda payload: None)
    encoded = msgspec.json.encode({"payload": payload})
    encoding = microseconds(lambda: msgspec.json.encode({"payload": payload}))
    sanitizing = microseconds(lambda: sanitize(encoded))
    whole = microseconds(lambda: signature.encode_arguments((payload,), {}))
    return (
        f"| {name} | {len(encoded) / 1e6:.2f} | {encoding:,.0f} | {sanitizing:,.0f} "
        f"| {sanitizing / encoding:.2f} | {copies(encoded):.1f} | {whole:,.0f} |"
    )


if __name__ == "__main__":
    print("| payload | MB | encode, µs | sanitize, µs | ratio | copies | both, with type checks, µs |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, payload in PAYLOADS.items():
        print(row(name, payload))
