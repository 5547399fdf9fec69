"""Read-only tools for SQLite databases."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, Field

from plugins_sdk import Context, ToolError, hookimpl, tool
from runic_sqlite.connection import read_only
from runic_sqlite.rows import Rows, collect

Parameter = str | int | float | bool | None

_LISTED_OBJECTS = 5000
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
        raise ToolError(f"{database} has no table or view named {table!r}. sqlite_tables lists them.")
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


@hookimpl
def runic_settings() -> type[Settings]:
    return Settings


@hookimpl
def runic_tools() -> list[Callable[..., Any]]:
    return [tables, schema, query]
