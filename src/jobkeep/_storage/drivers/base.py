"""What jobkeep needs of a connection that belongs to the user."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

from jobkeep._errors import ArgumentError

Rows = Sequence[Sequence[Any]]


class Driver:
    """One kind of connection. SQL has `$1` placeholders, each once and in order."""

    is_async = False

    def __init__(self, connection: Any) -> None:
        self.connection = connection

    def fetch(self, sql: str, params: Sequence[object] = ()) -> Rows:
        raise ArgumentError(
            f"{type(self.connection).__name__} is async: use the a-prefixed call, such as aenqueue"
        )

    def fetch_text(self, sql: str, params: Sequence[bytes]) -> bytes | None:
        """The one text that a statement gives for these texts, all in UTF-8."""
        text = self.fetch(sql, [param.decode() for param in params])[0][0]
        return None if text is None else str(text).encode()

    async def afetch(self, sql: str, params: Sequence[object] = ()) -> Rows:
        raise ArgumentError(
            f"{type(self.connection).__name__} is sync: use the call without the a, such as enqueue"
        )

    def in_transaction(self) -> bool:
        raise NotImplementedError

    def would_autocommit(self) -> bool:
        """Whether a statement that ran now would commit by itself."""
        return not self.in_transaction()

    def transaction(self) -> Any:
        """A context manager, async if the driver is."""
        return self.connection.transaction()


@functools.lru_cache(maxsize=1000)
def with_percent_placeholders(sql: str) -> str:
    return re.sub(r"\$\d+", "%s", sql.replace("%", "%%"))
