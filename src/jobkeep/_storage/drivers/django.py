"""Django's connections."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.rows import tuple_row

from jobkeep._errors import ConfigurationError
from jobkeep._storage.drivers.base import Driver, Rows, with_percent_placeholders


class Django(Driver):
    """Takes `django.db.connection` or `connections[alias]`. Async calls go where the async ORM's do."""

    @property
    def _wrapper(self) -> Any:
        """The calling thread's connection, if this stands for one by its alias."""
        given = self.connection
        alias = vars(given).get("_alias")
        return given if alias is None else given._connections[alias]

    def fetch(self, sql: str, params: Sequence[object] = ()) -> Rows:
        return fetch_on(self._wrapper, sql, params)

    async def afetch(self, sql: str, params: Sequence[object] = ()) -> Rows:
        from asgiref.sync import sync_to_async

        return await sync_to_async(self.fetch)(sql, params)

    def in_transaction(self) -> bool:
        """The blocks that `TestCase` puts around a test do not count, as for `atomic(durable=True)`."""
        wrapper = self._wrapper
        return not wrapper.get_autocommit() and not (
            wrapper.atomic_blocks and wrapper.atomic_blocks[-1]._from_testcase
        )

    def transaction(self) -> Any:
        from django.db import transaction

        return transaction.atomic(self._wrapper.alias)


def require_postgresql(wrapper: Any) -> None:
    if wrapper.vendor != "postgresql":
        raise ConfigurationError(
            f"jobkeep needs PostgreSQL, but DATABASES[{wrapper.alias!r}] is {wrapper.display_name}"
        )


def fetch_on(wrapper: Any, sql: str, params: Sequence[object]) -> Rows:
    require_postgresql(wrapper)
    is_watched = wrapper.queries_logged or wrapper.execute_wrappers
    if is_watched or not isinstance(wrapper.connection, psycopg.Connection):
        with wrapper.cursor() as cursor:
            cursor.execute(with_percent_placeholders(sql), params)
            return list(cursor.fetchall())

    # The checks of Django's cursor, on one that is kept: making a new one is a fifth of an enqueue's time.
    wrapper.close_if_health_check_failed()
    wrapper.ensure_connection()
    wrapper.validate_thread_sharing()
    wrapper.validate_no_broken_transaction()
    with wrapper.wrap_database_errors:
        cursor = vars(wrapper).get("jobkeep_cursor")
        if cursor is None or cursor.connection is not wrapper.connection:
            cursor = wrapper.jobkeep_cursor = psycopg.RawCursor(wrapper.connection, row_factory=tuple_row)
        return list(cursor.execute(sql, params).fetchall())
