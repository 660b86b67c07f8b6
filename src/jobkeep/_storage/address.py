"""Where the database is, and what the schema is called."""

from __future__ import annotations

import logging
import os
import re
from pathlib import Path

import psycopg
from psycopg.conninfo import conninfo_to_dict

from jobkeep._errors import ConfigurationError

logger = logging.getLogger("jobkeep")

# Each yields to the URL and to libpq's own environment variable.
_DEFAULTS = {
    "fallback_application_name": ("jobkeep", ""),
    "connect_timeout": ("10", "PGCONNECT_TIMEOUT"),
    "target_session_attrs": ("read-write", "PGTARGETSESSIONATTRS"),
    "keepalives_idle": ("20", ""),
    "keepalives_interval": ("5", ""),
    "keepalives_count": ("4", ""),
}


def find_url() -> str:
    for variable in ("JOBKEEP_DATABASE_URL", "DATABASE_URL"):
        if url := os.environ.get(variable):
            return url
    from jobkeep._embedded import running_url

    if url := running_url(Path.cwd()):
        logger.warning("no database is named, so jobkeep uses the embedded cluster of %s", Path.cwd())
        return url
    raise ConfigurationError(
        "no database is named: pass a URL to App(), set JOBKEEP_DATABASE_URL or DATABASE_URL, "
        "or run `jobkeep db start` in this folder for a private one"
    )


def normalize_url(url: str) -> str:
    """A URL as people paste it, in the form that libpq reads."""
    return re.sub(r"(?i)^postgres(ql)?(\+\w+)?://", "postgresql://", url.strip())


def connection_settings(url: str) -> dict[str, str]:
    try:
        given = conninfo_to_dict(url)
    except psycopg.ProgrammingError:
        # libpq's message quotes the text, password included.
        raise ConfigurationError(
            "the database URL cannot be read: write postgresql://user:password@host:port/name, with special "
            "characters percent-encoded and only libpq's parameters, or libpq's key=value form"
        ) from None
    defaults = {key: value for key, (value, variable) in _DEFAULTS.items() if variable not in os.environ}
    return {**defaults, **{key: str(value) for key, value in given.items()}, "client_encoding": "utf8"}


def check_schema(schema: str) -> str:
    # The name is written into the bodies of SQL functions, where quoting alone would not do.
    if not (isinstance(schema, str) and re.fullmatch(r"\w[\w .-]*", schema) and len(schema.encode()) < 64):
        raise ConfigurationError(
            f"schema must be 1 to 63 bytes of letters, digits, '_', '-', '.' and spaces, not {schema!r}"
        )
    return schema


def in_schema(sql: str, schema: str) -> str:
    """SQL that was written for the schema `jobkeep`, for another."""
    return re.sub(r"\bjobkeep\.", f'"{schema}".', sql)
