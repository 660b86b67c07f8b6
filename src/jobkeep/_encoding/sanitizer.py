"""Deletes what `text` and `jsonb` refuse: NUL, invalid UTF-8 and unpaired surrogates."""

import codecs
import io
import re

from stringzilla import count, find  # type: ignore[import-not-found]  # It ships no type stubs.

NUL_ESCAPE = b"\\u0000"
BACKSLASH = ord("\\")

_CHUNK = 1 << 15
_MANY = 2000
_ESCAPE_LENGTH = len(NUL_ESCAPE)
_UNDECODABLE = re.compile("[\udc80-\udcff]")
_REFUSED_ESCAPE = re.compile(rb"\\u(?:0000|[dD][89a-fA-F][0-9a-fA-F]{2})")
_NOTABLE_ESCAPE = re.compile(
    rb"""\\u(?:
        (?P<pair>      [dD][89abAB][0-9a-fA-F]{2} \\u [dD][c-fC-F][0-9a-fA-F]{2} )
      | (?P<refused>   0000 | [dD][89a-fA-F][0-9a-fA-F]{2} )
      | (?P<truncated> [0-9a-fA-F]{0,3} (?=\\) )
    )""",
    re.VERBOSE,
)


def is_storable(text: str) -> bool:
    """Whether a `text` column takes this string as it is."""
    if "\0" in text:
        return False
    if text.isascii():
        return True
    try:
        for start in range(0, len(text), _CHUNK):
            text[start : start + _CHUNK].encode()
    except UnicodeEncodeError:
        return False
    return True


def sanitize_text(text: str | bytes) -> str:
    """Delete NUL, unpaired surrogates and invalid UTF-8. A storable `str` is returned itself."""
    if not isinstance(text, str):
        return str(text, "utf-8", "ignore").replace("\0", "")
    if is_storable(text):
        return text
    return join_surrogates(text, unpaired="ignore").replace("\0", "")


def clean_text(text: str) -> tuple[str, int]:
    """The sanitized text and the UTF-8 bytes it lost: one for a NUL, three for a surrogate."""
    if is_storable(text):
        return text, 0
    joined = join_surrogates(text, unpaired="surrogatepass")
    clean = sanitize_text(text)
    return clean, 3 * (len(joined) - len(clean)) - 2 * joined.count("\0")


def join_surrogates(text: str, unpaired: str) -> str:
    """Turn each surrogate pair into its character. `unpaired` is the codec error handler for the rest."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", unpaired)


def sanitize_json(data: bytes) -> bytes:
    """Delete what `jsonb` refuses in valid JSON, and raw NUL and invalid UTF-8.

    Storable JSON is returned itself. Malformed JSON is neither detected nor mended.
    """
    marked = mark_invalid_utf8(data)
    # Escapes go first, so that two halves with a bad byte between them do not count as a pair.
    clean = remove_escapes(marked)
    if 0 in clean:
        clean = remove_escapes(clean.replace(b"\0", b""))
    return clean


def mark_invalid_utf8(data: bytes) -> bytes:
    """Replace each invalid byte with NUL, so that no removal can join two of them into a character."""
    if data.isascii():
        return data
    view, done = memoryview(data), 0
    try:
        while done < len(data):
            end = done + _CHUNK
            done += codecs.utf_8_decode(view[done:end], "strict", end >= len(data))[1]
    except UnicodeDecodeError:
        return _UNDECODABLE.sub("\0", data.decode("utf-8", "surrogateescape")).encode()
    return data


def may_hold_nul(encoded: bytes) -> bool:
    """A quick test for JSON from msgspec, which writes nothing else that `jsonb` refuses."""
    return BACKSLASH in encoded and find(encoded, NUL_ESCAPE) >= 0


def remove_nul_escapes(encoded: bytes) -> bytes:
    """Sanitize JSON from msgspec."""
    if count(encoded, NUL_ESCAPE) < _MANY:
        return remove_escapes(encoded)
    # UTF-16 that was read as Latin-1 is half NUL. A few copies in C then beat a step in Python for each.
    return encoded.replace(b"\\\\", b"\0").replace(NUL_ESCAPE, b"").replace(b"\0", b"\\\\")


def remove_escapes(data: bytes) -> bytes:
    """Delete the escapes of NUL and of unpaired surrogates, in one pass and with at most one copy."""
    if BACKSLASH not in data:
        return data
    view = memoryview(data)
    output: io.BytesIO | None = None
    copied = position = removed = 0
    truncated: list[int] = []  # Where escapes start, in the output, that a removal could complete.
    while (hint := find(data, b"\\u", position)) >= 0 and (escape := _NOTABLE_ESCAPE.search(data, hint)):
        start = escape.start()
        if _is_escaped(data, start):
            position = start + 2
            continue
        position = escape.end()
        if escape.lastgroup == "truncated":
            truncated.append(start - removed)
        elif escape.lastgroup == "refused":
            output = output or io.BytesIO(bytes(len(data)))
            output.write(view[copied:start])
            if truncated:
                position = _remove_completed(output, truncated, data, position)
            copied = position
            removed = copied - output.tell()
    if output is None:
        return data
    output.write(view[copied:])
    output.truncate()
    return output.getvalue()


def _is_escaped(data: bytes, position: int) -> bool:
    run_start = position
    while run_start and data[run_start - 1] == BACKSLASH:
        run_start -= 1
    return (position - run_start) % 2 == 1


def _remove_completed(output: io.BytesIO, truncated: list[int], data: bytes, position: int) -> int:
    """Drop refused escapes that the end of `output` forms with `data[position:]`; return where to go on."""
    while truncated and (written := output.tell() - truncated[-1]) < _ESCAPE_LENGTH:
        end = position + _ESCAPE_LENGTH - written
        output.seek(truncated[-1])
        if not _REFUSED_ESCAPE.match(output.read(written) + data[position:end]):
            break
        output.seek(truncated.pop())
        position = end
    return position
