"""Runs SQL on a connection that belongs to the user, and so inside the user's transaction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from jobkeep._errors import ArgumentError
from jobkeep._storage.call import Call
from jobkeep._storage.session import call_sql, encode_request, explain_missing_schema

Rows = list[tuple[Any, ...]]


class Driver:
    """One kind of connection. SQL has `$1` placeholders. A driver has `fetch` or `afetch`."""

    is_async = False

    def __init__(self, connection: Any) -> None:
        self.connection = connection

    def fetch(self, sql: str, params: Sequence[object] = ()) -> Rows:
        raise ArgumentError(
            f"{type(self.connection).__name__} is async: use the a-prefixed call, such as aenqueue"
        )

    async def afetch(self, sql: str, params: Sequence[object] = ()) -> Rows:
        raise ArgumentError(
            f"{type(self.connection).__name__} is sync: use the call without the a, such as enqueue"
        )

    def in_transaction(self) -> bool:
        raise NotImplementedError

    def transaction(self) -> Any:
        """A context manager, async if the driver is."""
        return self.connection.transaction()


class _PsycopgBase(Driver):
    def in_transaction(self) -> bool:
        return bool(self.connection.pgconn.transaction_status != TransactionStatus.IDLE)


class Psycopg(_PsycopgBase):
    def fetch(self, sql: str, params: Sequence[object] = ()) -> Rows:
        with psycopg.RawCursor(self.connection, row_factory=tuple_row) as cursor:
            return cursor.execute(sql, params).fetchall()


class AsyncPsycopg(_PsycopgBase):
    is_async = True

    async def afetch(self, sql: str, params: Sequence[object] = ()) -> Rows:
        async with psycopg.AsyncRawCursor(self.connection, row_factory=tuple_row) as cursor:
            return await (await cursor.execute(sql, params)).fetchall()


class Asyncpg(Driver):
    is_async = True

    async def afetch(self, sql: str, params: Sequence[object] = ()) -> Rows:
        return [tuple(row) for row in await self.connection.fetch(sql, *params)]

    def in_transaction(self) -> bool:
        return bool(self.connection.is_in_transaction())


# By package and class name, so that no driver is imported for the sake of an isinstance check.
DRIVERS: dict[tuple[str, str], Callable[[Any], Driver]] = {
    ("psycopg", "Connection"): Psycopg,
    ("psycopg", "AsyncConnection"): AsyncPsycopg,
    ("psycopg", "Cursor"): lambda cursor: Psycopg(cursor.connection),
    ("psycopg", "AsyncCursor"): lambda cursor: AsyncPsycopg(cursor.connection),
    ("asyncpg", "Connection"): Asyncpg,
    ("asyncpg", "PoolConnectionProxy"): Asyncpg,
}


def driver_for(connection: object) -> Driver:
    for kind in type(connection).__mro__:
        if make := DRIVERS.get((kind.__module__.partition(".")[0], kind.__name__)):
            return make(connection)
    raise ArgumentError(
        f"connection must be a connection of psycopg or asyncpg, not {type(connection).__qualname__}"
    )


def _statement(call: Call, schema: str) -> tuple[str, list[str]]:
    params = [encode_request(call.request).decode()]
    if call.payload is not None:
        params.append(call.payload.decode())
    return call_sql(schema, call.function, call.payload is not None), params


def call_on(call: Call, schema: str) -> bytes:
    try:
        return str(driver_for(call.connection).fetch(*_statement(call, schema))[0][0]).encode()
    except Exception as error:
        explain_missing_schema(error, schema)
        raise


async def acall_on(call: Call, schema: str) -> bytes:
    try:
        return str((await driver_for(call.connection).afetch(*_statement(call, schema)))[0][0]).encode()
    except Exception as error:
        explain_missing_schema(error, schema)
        raise
