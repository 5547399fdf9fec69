"""Read-only tools for SQLite databases, their schemas as resources, and a prompt that explores one."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel, Field

from plugins_sdk import Context, File, ToolError, hookimpl, prompt, resource, tool
from runic_sqlite.connection import path_of, read_only
from runic_sqlite.rows import Rows, collect, valid_text

Parameter = str | int | float | bool | None

_LISTED_OBJECTS = 5000
_SQL_TYPE = "application/sql"
_OVERVIEW = "Say what it holds and how its parts relate, with row counts, and suggest three questions it can answer."
_TABLES = r"""
    SELECT name, type FROM sqlite_master
    WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\'
    ORDER BY name
"""
_DEFINITIONS = """
    SELECT name, type, sql FROM sqlite_master
    WHERE sql IS NOT NULL AND (:table IS NULL OR tbl_name = :table COLLATE NOCASE)
    ORDER BY tbl_name, type NOT IN ('table', 'view'), name
"""


class Settings(BaseModel):
    max_rows: int = Field(default=200, ge=1, description="The most rows that a query returns.")


@tool(title="SQLite tables", read_only=True, open_world=False)
def tables(database: str, ctx: Context) -> Rows:
    """List the tables and views of a SQLite database.

    Args:
        database: The path of the database file.
    """
    with read_only(database, ctx) as connection:
        return collect(connection.execute(_TABLES), _LISTED_OBJECTS, "Query sqlite_master for the rest.")


@tool(title="SQLite schema", read_only=True, open_world=False)
def schema(database: str, ctx: Context, table: str | None = None) -> Rows:
    """Show the CREATE statements of a SQLite database's tables, views, indexes and triggers.

    Args:
        database: The path of the database file.
        table: Only this table or view, with its indexes and triggers.
    """
    with read_only(database, ctx) as connection:
        found = collect(connection.execute(_DEFINITIONS, {"table": table}), _LISTED_OBJECTS, "Name one table.")
    if table is not None and not found.rows:
        raise _no_such_table(database, table)
    return found


@tool(title="SQLite query", read_only=True, open_world=False)
def query(
    database: str, sql: str, ctx: Context, parameters: list[Parameter] | dict[str, Parameter] | None = None
) -> Rows:
    """Run one read-only SQL statement on a SQLite database.

    A blob comes back as {"hex", "bytes"}. When rows or values were cut, `truncated` is true and `note` says why.

    Args:
        database: The path of the database file.
        sql: One SELECT, EXPLAIN or reading PRAGMA statement.
        parameters: Values for the placeholders: a list for ?, or an object for :name.
    """
    with read_only(database, ctx) as connection:
        cursor = connection.execute(sql, parameters or ())
        if cursor.description is None:
            raise ToolError("sql holds no query. Give a statement that returns rows, such as SELECT.")
        return collect(cursor, ctx.settings.max_rows, "Narrow the query, or page with LIMIT and OFFSET.")


def _no_such_table(database: str, table: str) -> ToolError:
    return ToolError(f"{database} has no table or view named {table!r}. sqlite_tables lists them.")


def _table_names(typed: str, others: dict[str, str]) -> list[str]:
    # While the user is typing, a database that is missing or wrong is no error.
    with suppress(ToolError), read_only(others.get("database", ""), Context()) as connection:
        names = (valid_text(name) for name, _ in connection.execute(_TABLES))
        return [name for name in names if name.lower().startswith(typed.lower())]
    return []


@resource(
    "sqlite://schema{+database}{?table}",
    name="schema",
    title="SQLite schema",
    mime_type=_SQL_TYPE,
    complete={"table": _table_names},
)
def schema_script(database: str, ctx: Context, table: str | None = None) -> str:
    """The CREATE statements of the SQLite database at an absolute path, or those of one table."""
    with read_only(database, ctx) as connection:
        found = connection.execute(_DEFINITIONS, {"table": table or None})
        # SQLite makes its own tables, such as sqlite_sequence, and refuses a script that does.
        statements = [f"{sql};\n" for name, _, sql in found if table or not name.startswith("sqlite_")]
    if table and not statements:
        raise _no_such_table(database, table)
    return valid_text("".join(statements)) or "-- This database has no tables.\n"


@prompt(title="Explore a SQLite database", complete={"table": _table_names})
def explore(database: str, ctx: Context, table: str = "", question: str = "") -> list[str | File]:
    """Find out what a SQLite database holds, or answer a question from it.

    Args:
        database: The path of the database file.
        table: Look only at this table or view.
        question: What you want to know. Without one, you get an overview.
    """
    path = path_of(database).resolve()  # The URI may hold no "..".
    uri = f"sqlite://schema{quote(bytes(path))}" + (f"?table={quote(table, safe='')}" if table else "")
    subject = f"the table {table} in " * bool(table) + f"the SQLite database {valid_text(str(path))}"
    task = f"Answer this question from it: {question}" if question else _OVERVIEW
    request = f"Above is the schema of {subject}. {task}\nRead the data with sqlite_query, and show the SQL you ran."
    return [File(schema_script(database, ctx, table), _SQL_TYPE, uri), request]


@hookimpl
def runic_settings() -> type[Settings]:
    return Settings


@hookimpl
def runic_tools() -> list[Callable[..., Any]]:
    return [tables, schema, query]


@hookimpl
def runic_resources() -> list[Callable[..., Any]]:
    return [schema_script]


@hookimpl
def runic_prompts() -> list[Callable[..., Any]]:
    return [explore]


@hookimpl
def runic_instructions() -> str:
    return (
        "These tools only read. Give a database's absolute path, and look at sqlite_schema before you write a query. "
        "Results are cut at a row limit, so count and sum in SQL."
    )
