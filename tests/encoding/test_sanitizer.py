import json
import tracemalloc

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobkeep._encoding import is_storable, sanitize_json, sanitize_text
from jobkeep._encoding.sanitizer import clean_text

seeded = settings(derandomize=True, max_examples=400, deadline=None, database=None)

STRING_PARTS = [
    *(rb"\u0000", rb"\ud83d", rb"\ude00", rb"\uD83D", rb"\uDE00", rb"\udbff", rb"\u0041"),
    *(rb"\\", rb"\"", rb"\n"),
    *(b"u0000", b"ud83d", b"0", b"a", "é😀".encode(), b"\0", b"\xff", b"\xc3", b"\xa9", b"\xed\xa0\x80"),
]  # fmt: skip
BROKEN_PARTS = [b"\\", rb"\u", rb"\u0", rb"\u00", rb"\u000", rb"\ud", rb"\ud8", b"00", b"d8", b"u", b"3d"]
json_strings = st.lists(st.sampled_from(STRING_PARTS), max_size=8).map(lambda p: b'"%s"' % b"".join(p))
broken_json = st.lists(st.sampled_from(STRING_PARTS + BROKEN_PARTS), max_size=14).map(b"".join)
texts = st.lists(st.sampled_from([*"a\0é😀\\", "\ud83d", "\ude00", "\udcff", "\uffff"]), max_size=8).map(
    "".join
)


@pytest.fixture(scope="module")
def refusal(database_url):
    """The SQLSTATE with which the server itself refuses these bytes as a type, or None."""
    with psycopg.connect(database_url, autocommit=True, prepare_threshold=None) as connection:

        def ask(data, kind="jsonb"):
            try:
                connection.execute(f"select convert_from(%s, 'UTF8')::{kind}", [data])
            except psycopg.DataError as error:
                return error.sqlstate
            return None

        yield ask


@pytest.mark.parametrize(
    ("text", "clean", "removed"),
    [
        ("a\0b", "ab", 1),
        ("\0\0", "", 2),
        ("a\ud800b\udfff", "ab", 6),
        ("é\0😀", "é😀", 1),
        ("\ud83d\ude00", "😀", 0),
        ("\ud83d\0\ude00", "", 7),
        ("\ude00\ud83d", "", 6),
        ("\ud83d\ud83d\ude00", "😀", 3),
        ("\ufeffé\0", "\ufeffé", 1),
        pytest.param("é" * 70_000 + "\ud800", "é" * 70_000, 3, id="long"),
    ],
)
def test_text_loses_only_what_is_unstorable(text, clean, removed):
    assert not is_storable(text)
    assert sanitize_text(text) == clean
    assert clean_text(text) == (clean, removed)


@pytest.mark.parametrize(
    ("data", "clean"),
    [
        (b"a\0b", "ab"),
        (b"\xffa\xc3", "a"),
        (b"\xc3\0\xa9", ""),
        (b"\xed\xa0\x80", ""),
        ("é😀".encode(), "é😀"),
    ],
)
def test_bytes_become_text(data, clean):
    assert sanitize_text(data) == clean


@pytest.mark.parametrize("text", ["", "plain", "é😀\uffff\ufffd", "\\u0000", "\x01\x7f"])
def test_storable_text_is_the_same_object(text):
    assert sanitize_text(text) is text
    assert clean_text(text) == (text, 0)


@pytest.mark.parametrize(
    ("data", "clean"),
    [
        (rb"a\u0000b", b"ab"),
        (rb"\u0000\u0000", b""),
        (rb"\ud800a\uDFFF", b"a"),
        (rb"\ude00\ud83d", b""),
        (rb"\ud83d\ud83d\ude00\ude00", rb"\ud83d\ude00"),
        (b"a\0b\xff", b"ab"),
        # Backslash parity.
        (rb"\\\u0000", rb"\\"),
        (rb"\\\\\u0000u0000", rb"\\\\u0000"),
        (rb"\\ud83d\ude00", rb"\\ud83d"),
        (rb"\ud83d\\ude00", rb"\\ude00"),
        # Pairing is judged before anything is removed.
        (rb"\ud83d\u0000\ude00", b""),
        (b"\\ud83d\0\\ude00", b""),
        (b"\\ud83d\xff\\ude00", b""),
        (b"\xc3\\u0000\xa9", b""),
        # Escapes that a removal forms, and chains of them.
        (rb"\u00\u000000", b""),
        (rb"\u\u00000000", b""),
        (rb"\ud8\u00003d\ude00", b""),
        (rb"\u0\u00000\ud80000x", b"x"),
        (rb"a\u00\u00\u00\u0000000000b", b"ab"),
        (b"\\u00\x0000", b""),
        (b"\\\xffu0000", b""),
        (rb"\u00\u000041", rb"\u0041"),
        (rb"\\u00\u000000", rb"\\u0000"),
        (rb"\u0\nabc\u0000000", rb"\u0\nabc000"),
        (rb"\u00\u0000", rb"\u00"),
    ],
)
def test_json_loses_only_what_is_unstorable(data, clean):
    assert sanitize_json(data) == clean


@pytest.mark.parametrize(
    "data",
    [
        *(b"", b"{}", rb'"\n"', rb'"\\u0000"', rb'"\\\\u0000"', rb'"\ud83d\ude00"', rb'"\uD83D\uDE00"'),
        *(rb'"\u0001\ud7ff\ue000"', b"\\", rb"\u", rb"\u000", rb"\ud80", rb"\u00\n", rb"\U0000"),
        pytest.param(('"' + "😀" * 30_000 + '"').encode(), id="characters across chunks"),
    ],
)
def test_json_with_nothing_to_remove_is_the_same_object(data):
    assert sanitize_json(data) is data


# Quadratic work on these would outlast the test's timeout many times over.
@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda n: rb"\u00" * n + rb"\u0000" + b"00" * n, 0),
        (lambda n: rb"\\" * n + rb"\u0\u0000000" * n, 2),
        (lambda n: rb"\\" * n + b"u00" + rb"\u0000" * n, 2),
        (lambda n: b"\xff\\ud800" * n, 0),
    ],
)
def test_long_chains(build, left):
    assert len(sanitize_json(build(100_000))) // 100_000 == left


@pytest.mark.parametrize(("middle", "copies"), [(b"", 0), ("é".encode(), 0), (rb"\n", 0), (rb"\u0000", 1)])
def test_copies_made(middle, copies):
    data = b'"' + b"a" * 1_000_000 + middle + b"a" * 1_000_000 + b'"'
    tracemalloc.start()
    try:
        sanitize_json(data)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < (copies + 0.2) * len(data)


@pytest.mark.parametrize(
    ("data", "sqlstate"),
    [
        (rb'"\u0000"', "22P05"),
        (rb'{"\u0000": 1}', "22P05"),
        (rb'"\ud800"', "22P02"),
        (rb'"\udc00"', "22P02"),
        (rb'"\ud800\u0041"', "22P02"),
        (b'"\xed\xa0\x80"', "22021"),
    ],
)
def test_postgresql_refuses_what_python_accepts(refusal, data, sqlstate):
    json.loads(data)
    assert refusal(data) == sqlstate
    assert refusal(sanitize_json(data)) is None


@seeded
@given(key=json_strings, value=json_strings)
def test_json_against_postgresql(refusal, key, value):
    data = b"{%s: [%s]}" % (key, value)
    clean = sanitize_json(data)
    assert refusal(clean) is None
    assert (clean is data) == (refusal(data) is None)
    assert sanitize_json(clean) is clean


@seeded
@given(text=texts)
def test_text_against_postgresql(refusal, text):
    clean = sanitize_text(text)
    assert refusal(clean.encode(), "text") is None
    assert (clean is text) == (refusal(text.encode("utf-8", "surrogatepass"), "text") is None)
    assert sanitize_text(clean) is clean


@seeded
@given(texts)
def test_text_and_json_agree(text):
    assert json.loads(sanitize_json(json.dumps(text).encode())) == sanitize_text(text)


@seeded
@given(broken_json)
def test_malformed_json_is_clean_after_one_pass(data):
    clean = sanitize_json(data)
    assert sanitize_json(clean) is clean
    assert "\0" not in clean.decode()
    assert rb"\u0000" not in clean.replace(rb"\\", b"__")
