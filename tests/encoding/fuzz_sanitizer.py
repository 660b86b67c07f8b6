"""Fuzzes the sanitizer against a slow, plain model of its rules. Needs `pip install atheris`.

python tests/encoding/fuzz_sanitizer.py -max_total_time=60 -max_len=200
"""

import json
import re
import sys

import atheris

with atheris.instrument_imports(include=["jobkeep"]):
    from jobkeep._encoding import decode_json, encode_raw, is_storable, sanitize_json, sanitize_text
    from jobkeep._errors import ArgumentError

# Random bytes seldom spell an escape, so each input is also read as a list of these.
PARTS = [
    *(rb"\u0000", rb"\ud83d", rb"\uDE00", rb"\u", rb"\u0", rb"\u00", rb"\ud8", b"\\", rb"\\"),
    *(b"u", b"0", b"00", b"3d", b"d", b"\0", b"\xff", b"\xc3", b"\xa9", b'"', b'":"', b'","', b"a"),
]  # fmt: skip
TOKEN = re.compile(r"\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\u[0-9a-f]{4}|\\.|.", re.I | re.S | re.A)
REFUSED = re.compile(r"\\u(?i:0000|d[89a-f][0-9a-f]{2})|[\0\udc80-\udcff]")


def is_refused(data):
    # \U is no escape; spelling it apart lets TOKEN ignore the case of hex digits.
    text = data.decode("utf-8", "surrogateescape").replace("U", "x")
    tokens = TOKEN.findall(text)
    return any(REFUSED.fullmatch(token) or REFUSED.fullmatch(token[-1]) for token in tokens)


def check(data):
    clean = sanitize_json(data)
    assert not is_refused(clean)
    assert (clean is not data) == is_refused(data)
    assert sanitize_json(clean) is clean
    assert is_storable(sanitize_text(data))
    try:
        stored, _ = encode_raw(data)
    except ArgumentError:
        return
    assert not is_refused(stored)
    assert min(stored) >= 0x20
    assert decode_json(stored).keys() == json.loads(stored, parse_int=str).keys()


def fuzz(data):
    spelled = b"".join(PARTS[byte % len(PARTS)] for byte in data)
    for candidate in (data, spelled, b'{"%s":"x"}' % spelled, b'{"a":%s}' % data):
        check(candidate)


if __name__ == "__main__":
    atheris.Setup(sys.argv, fuzz)
    atheris.Fuzz()
