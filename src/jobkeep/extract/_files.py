"""Names, walks and opens sources. A source is an absolute local path or an fsspec URL."""

from __future__ import annotations

import os
import posixpath
import re
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import unquote_to_bytes

from jobkeep import ArgumentError, ConfigurationError
from jobkeep.extract._values import Reason, SourceUnavailable, Unreadable

PathLike = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_URL = re.compile(r"[A-Za-z][\w+.-]+(://|::)")
_URL_WITH_PASSWORD = re.compile(r"://[^/:@]*:[^/]*@")
# What the listings of fsspec's file systems call the things that change with a file's content.
_VERSION_KEYS = ("ETag", "etag", "generation", "CRC", "mtime", "LastModified", "last_modified", "created")


class Entry(NamedTuple):
    """A file, with a `signature` that changes when it does; or else the `reason` why it is not read."""

    source: str
    signature: str | None = None
    reason: Reason | None = None
    error: str | None = None
    size: int = 0


def to_source(path: PathLike) -> str:
    """The one name under which a file is known, however its folder was spelled."""
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise ArgumentError(f"{text!r} is not a path")
    text = text.removeprefix("file://")
    if _URL.match(text):
        if _URL_WITH_PASSWORD.search(text):
            raise ArgumentError(
                "a URL with a password would be stored with each document: "
                "give the password in fsspec's configuration instead"
            )
        return text
    text = os.path.expanduser(text)
    if os.path.isdir(text):
        return os.path.realpath(text)
    folder, name = os.path.split(text)
    return os.path.join(os.path.realpath(folder), name)


def file_name(source: str) -> str:
    if _URL.match(source):
        source = next((part for part in source.split("::") if "://" in part), source)
        if source.startswith("http"):
            source = source.partition("?")[0]
    return posixpath.basename(source)


def readable(source: str) -> str:
    """`source` as storable text, with each byte that is not UTF-8 spelled like \\xe9."""
    return os.fsencode(source).decode(errors="backslashreplace")


def escape(source: str) -> str:
    """`source` as storable text from which `unescape` gets the same bytes back, in any locale."""
    text = os.fsencode(source).decode(errors="surrogateescape")
    return re.sub("[%\udc80-\udcff]", lambda found: f"%{ord(found[0]) & 0xFF:02X}", text)


def unescape(escaped: str) -> str:
    return os.fsdecode(unquote_to_bytes(escaped))


def roots(paths: PathLike | Iterable[PathLike]) -> list[str]:
    """The sources that `paths` name, each once. Raises `FileNotFoundError` if one does not exist."""
    listed = [paths] if isinstance(paths, str | bytes | os.PathLike) else paths
    sources = list(dict.fromkeys(map(to_source, listed)))
    for source in sources:
        if _URL.match(source):
            file_system, path = _file_system(source)
            found = file_system.exists(path)
        else:
            found = os.path.lexists(source)
        if not found:
            raise FileNotFoundError(f"no such file or folder: {readable(source)}")
    return sources


def walk(root: str) -> Iterator[Entry]:
    """Everything at or under `root`, without holding a local folder's listing in memory."""
    if _URL.match(root):
        yield from _walk_remote(root)
    elif not os.path.isdir(root):
        yield _local_file(root)
    else:
        folders = [root]
        while folders:
            yield from _list_local(folders.pop(), folders)


def _list_local(folder: str, subfolders: list[str]) -> Iterator[Entry]:
    try:
        with os.scandir(folder) as children:
            for child in children:
                if not child.is_dir(follow_symlinks=False):
                    yield _local_file(child.path)
                elif child.name.startswith("."):
                    yield Entry(child.path, reason=Reason.HIDDEN_FOLDER)
                else:
                    subfolders.append(child.path)
    except OSError as error:
        yield Entry(folder, reason=Reason.INACCESSIBLE, error=error.strerror)


def _local_file(path: str) -> Entry:
    try:
        status = os.stat(path)
    except OSError as error:
        return Entry(path, reason=Reason.INACCESSIBLE, error=error.strerror)
    if stat.S_ISDIR(status.st_mode):
        return Entry(path, reason=Reason.LINKED_FOLDER)
    if not stat.S_ISREG(status.st_mode):
        return Entry(path, reason=Reason.SPECIAL_FILE)
    # `cp -p` and rsync can put back a file's size and mtime, but not its ctime.
    return Entry(path, f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}", size=status.st_size)


def _walk_remote(url: str) -> Iterator[Entry]:
    file_system, root = _file_system(url)
    file_system.invalidate_cache()
    if not file_system.isdir(root):
        yield _remote_file(url, file_system.info(root))
        return
    # Children are named from the URL as given: `root` has lost its host, and any chained file systems.
    before, scheme, rest = url.partition("://")
    base, chain, after = rest.partition("::")
    prefix = before + scheme + (base if base.endswith("/") or not base else f"{base}/")
    for folder, subfolders, files in file_system.walk(root, detail=True, on_error="raise"):
        parent = posixpath.join(prefix, folder.removeprefix(root.rstrip("/")).strip("/"))
        for name in [name for name in subfolders if name.startswith(".")]:
            del subfolders[name]
            yield Entry(posixpath.join(parent, name) + chain + after, reason=Reason.HIDDEN_FOLDER)
        for name, details in files.items():
            # Object stores mark a folder with an empty object of the folder's own name.
            if name:
                yield _remote_file(posixpath.join(parent, name) + chain + after, details)


def _remote_file(url: str, details: dict[str, Any]) -> Entry:
    """It has no signature where a listing cannot tell that a file has changed, so that only its hash can."""
    version = [str(details[key]) for key in _VERSION_KEYS if details.get(key) is not None]
    size = details.get("size")
    return Entry(url, ascii([size, *version]) if version else None, size=size or 0)


@contextmanager
def open_source(source: str) -> Iterator[BinaryIO]:
    """The file, open and local. A remote one is copied to a nameless file, which no crash leaves behind."""
    try:
        file = _download(source) if _URL.match(source) else open(source, "rb")  # noqa: SIM115
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise Unreadable(Reason.INACCESSIBLE, error.strerror or f"{type(error).__name__}: {error}") from error
    except ConfigurationError:
        raise
    except Exception as error:  # Each of fsspec's file systems has errors of its own.
        raise SourceUnavailable(f"{type(error).__name__}: {error}") from error
    with file:
        yield file


def _download(url: str) -> BinaryIO:
    file_system, path = _file_system(url)
    file_system.invalidate_cache()
    with file_system.open(path, "rb") as remote:
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        shutil.copyfileobj(remote, copy, 8 * 2**20)
    copy.seek(0)
    return copy


def _file_system(url: str) -> tuple[Any, str]:
    try:
        from fsspec.core import url_to_fs

        file_system, path = url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise ConfigurationError(f"cannot read {readable(url)}: {error}") from error
    return file_system, path
