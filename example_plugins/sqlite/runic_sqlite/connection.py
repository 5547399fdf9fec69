"""Opens a database so that SQLite itself refuses every change."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from plugins_sdk import Context, ToolError

_MEMORY_MIB = 512
_STEPS_BETWEEN_CANCEL_CHECKS = 1000

_CANNOT_CREATE_WAL = (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY_DIRECTORY)
_READS = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE}
# Virtual tables such as R-trees prepare writes just to open. These are left to mode=ro, which stops them when they run.
_ROW_WRITES = {sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE}
_UNSAFE_FUNCTIONS = {"load_extension", "fts3_tokenizer"}
_PRAGMAS_THAT_ONLY_READ = {
    *("table_info", "table_xinfo", "table_list", "index_info", "index_xinfo", "index_list", "foreign_key_list"),
    *("foreign_key_check", "integrity_check", "quick_check"),
}
_PRAGMAS_THAT_READ_WITHOUT_A_VALUE = {
    *("application_id", "auto_vacuum", "data_version", "encoding", "freelist_count", "journal_mode", "page_count"),
    *("page_size", "schema_version", "user_version"),
    *("collation_list", "compile_options", "database_list", "function_list", "module_list", "pragma_list"),
}


def path_of(database: str) -> Path:
    path = Path(os.path.expanduser(database)).absolute()
    if not os.path.isfile(path):
        raise ToolError(f"There is no file at {path}. Give the path of an existing SQLite database.")
    return path


@contextmanager
def read_only(database: str, ctx: Context) -> Iterator[sqlite3.Connection]:
    """A connection that stops when the call is cancelled. SQLite's errors leave the block as `ToolError`."""
    path = path_of(database)
    try:
        with _connect(path) as connection:
            connection.text_factory = lambda data: data.decode(errors="surrogateescape")
            connection.execute("PRAGMA query_only = ON")
            connection.execute(f"PRAGMA hard_heap_limit = {_MEMORY_MIB << 20}")
            connection.set_authorizer(_authorize)
            connection.set_progress_handler(lambda: ctx.cancelled, _STEPS_BETWEEN_CANCEL_CHECKS)
            yield connection
    except sqlite3.Error as error:
        raise ToolError(_explain(error, path)) from None
    except OverflowError:
        raise ToolError("A parameter does not fit SQLite's 64-bit integers. Pass it as a string.") from None
    except MemoryError:
        raise ToolError(f"The query needs more than {_MEMORY_MIB} MiB of memory. Ask for less.") from None


@contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    uri = f"{path.as_uri()}?mode=ro"  # as_uri escapes ? # and %, so a path cannot carry options.
    before = _stamp(path)
    with closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as connection:
        try:
            connection.execute("PRAGMA schema_version").fetchall()
        except sqlite3.OperationalError as error:
            has_journal = any(os.path.exists(f"{path.resolve()}-{kind}") for kind in ("wal", "journal"))
            if has_journal or error.sqlite_errorcode not in _CANNOT_CREATE_WAL:
                raise
        else:
            yield connection
            return
    # It is in WAL mode, and with no -wal file all its data is in this one. Only a checkpoint can change that.
    with closing(sqlite3.connect(f"{uri}&immutable=1", uri=True, isolation_level=None)) as connection:
        try:
            yield connection
        finally:
            if _stamp(path) != before:
                raise ToolError(f"Another program changed {path} while it was being read. Try again.")


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size


def _why_not_opened(path: Path) -> str:
    """SQLite does not say. The host reads the system's own words to tell which grant is missing."""
    journal = Path(f"{path.resolve()}-wal")
    try:
        for file in filter(os.path.exists, (path, journal)):
            file.open("rb").close()
    except OSError as error:
        return f"Cannot read '{error.filename}': {error.strerror}."
    if journal.exists() and not os.path.exists(index := f"{path.resolve()}-shm"):
        return f"Cannot create '{index}', which SQLite needs beside a -wal file: Permission denied."
    return f"Cannot open {path}. Check the permissions of the file and its folder."


def _authorize(action: int, first: str | None, second: str | None, *_: str | None) -> int:
    if action == sqlite3.SQLITE_PRAGMA:
        name = (first or "").lower()
        allowed = name in _PRAGMAS_THAT_ONLY_READ or (second is None and name in _PRAGMAS_THAT_READ_WITHOUT_A_VALUE)
    elif action == sqlite3.SQLITE_FUNCTION:
        allowed = second not in _UNSAFE_FUNCTIONS
    else:
        allowed = action in _READS or action in _ROW_WRITES
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def _explain(error: sqlite3.Error, path: Path) -> str:
    code = getattr(error, "sqlite_errorcode", None)
    # Some of the authorizer's refusals come with a general code.
    if code in (sqlite3.SQLITE_AUTH, sqlite3.SQLITE_READONLY) or str(error).startswith("not authorized"):
        return f"Refused ({error}): these tools are read-only. Use SELECT, EXPLAIN or a PRAGMA that only reads."
    match code:
        case sqlite3.SQLITE_NOTADB:
            return f"{path} is not a SQLite database, or it is encrypted. Check the path."
        case sqlite3.SQLITE_CANTOPEN:
            return _why_not_opened(path)
        case sqlite3.SQLITE_BUSY:
            return f"Another program has locked {path}. Try again when it has finished writing."
    return f"SQLite: {error}"
