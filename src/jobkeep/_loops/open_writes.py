"""Notices writes that a loop's body has left uncommitted on the connection that its source reads.

psycopg opens a transaction by itself. A cursor saved past such writes would lose them to any rollback.
"""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from jobkeep._errors import JobkeepError

if TYPE_CHECKING:
    from jobkeep._app import App

logger = logging.getLogger("jobkeep")

# The server's start tells it from others, whose transactions have the same numbers.
_SERVER = "extract(epoch from pg_postmaster_start_time())::text"
_WRITER = f"select pg_current_xact_id_if_assigned()::text, {_SERVER}"
_COMMITTED = f"select case when {_SERVER} = %s then pg_xact_status(%s::text::xid8) = 'committed' end"

Writer = tuple[str, str]


class OpenWrites:
    def __init__(self) -> None:
        self.connections: dict[Any, Writer | None] = {}

    def watch(self, connection: object) -> Any:
        """Gives the libpq connection, whose status is quick to read, or None if it needs no watching."""
        if not isinstance(connection, psycopg.Connection | psycopg.AsyncConnection):
            return None
        if connection.autocommit and connection.pgconn.transaction_status == TransactionStatus.IDLE:
            return None
        self.connections.setdefault(connection, None)
        return connection.pgconn

    async def look(self, can_wait: bool) -> set[Writer]:
        """The open transactions that have written."""
        for connection in list(self.connections):
            status = connection.pgconn.transaction_status
            if connection.closed:
                self.connections.pop(connection, None)
            elif status == TransactionStatus.IDLE:
                self.connections[connection] = None
            elif status == TransactionStatus.INTRANS:
                cursor = connection.cursor(row_factory=tuple_row)
                if isinstance(connection, psycopg.Connection):
                    row = cursor.execute(_WRITER).fetchone()
                elif can_wait:
                    row = await (await cursor.execute(_WRITER)).fetchone()
                else:
                    continue
                self.connections[connection] = row if row[0] else None
        return set(filter(None, self.connections.values()))


def have_committed(app: App, writers: set[Writer]) -> bool:
    """Asks on a connection of the app's, as the task may have closed its own. False if that cannot tell."""
    try:
        with app.connect() as connection:
            return all(connection.execute(_COMMITTED, [at, xid]).fetchall()[0][0] for xid, at in writers)
    except (JobkeepError, psycopg.Error) as error:
        logger.warning("a loop's last writes may not have committed, so a resume repeats them: %s", error)
        return False
