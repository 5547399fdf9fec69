import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plugins_sdk import Context, ToolError
from plugins_sdk.testing import ScratchHost

PACK = Path(__file__).parents[1]
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"


@pytest.fixture(scope="module")
def host():
    with ScratchHost() as host:
        host.add(PACK, {"SQLITE_MAX_ROWS": "50"})
        yield host


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    path = tmp_path_factory.mktemp("sqlite") / "shop é?mode=rw#%41.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("""
            CREATE TABLE items (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT);
            CREATE INDEX by_name ON items (name);
            CREATE VIEW names AS SELECT name FROM items;
            INSERT INTO items (name) VALUES ('tea'), ('jam');
        """)
    return str(path)


@pytest.fixture(scope="module")
def query(host, database):
    return lambda sql, **arguments: host.call("sqlite_query", **{"database": database, "sql": sql} | arguments)


def test_tables_and_schema(host, database):
    assert host.call("sqlite_tables", database=database)["rows"] == [["items", "table"], ["names", "view"]]
    definitions = host.call("sqlite_schema", database=database, table="ITEMS")["rows"]
    assert [name for name, *_ in definitions] == ["items", "by_name"]
    assert definitions[1][2] == "CREATE INDEX by_name ON items (name)"
    assert len(host.call("sqlite_schema", database=database)["rows"]) == 4
    with pytest.raises(ToolError, match="no table or view named"):
        host.call("sqlite_schema", database=database, table="x' OR 1 --")


def test_a_schema_is_a_resource_that_makes_the_same_tables(host, database, tmp_path):
    uri = f"sqlite://schema{quote(database)}"
    with closing(sqlite3.connect(tmp_path / "a copy.db")) as copy:
        copy.execute("PRAGMA user_version = 1")
        assert host.read(f"sqlite://schema{tmp_path}/a copy.db") == "-- This database has no tables.\n"
        copy.executescript(host.read(uri))
    assert host.read(f"sqlite://schema{tmp_path}/a copy.db") == host.read(uri)
    assert host.read(f"{uri}?table=NAMES") == "CREATE VIEW names AS SELECT name FROM items;\n"
    for wrong, cause in [(f"{uri}?table=nothing", "no table or view named"), (f"{uri}x", "There is no file")]:
        with pytest.raises(ToolError, match=cause):
            host.read(wrong)


def test_the_prompt_attaches_the_schema_under_a_uri_that_can_be_read(host, database):
    path = Path(database)
    indirect = f"{path.parent}/../{path.parent.name}/{path.name}"
    (schema, _), (request, _) = host.prompt("sqlite_explore", database=indirect)
    assert schema.data == host.read(schema.uri) == host.read(f"sqlite://schema{quote(database)}")
    assert f"the SQLite database {path.resolve()}. Say what it holds" in request
    (schema, _), (request, _) = host.prompt("sqlite_explore", database=database, table="names", question="How many?")
    assert schema.data == host.read(schema.uri) == "CREATE VIEW names AS SELECT name FROM items;\n"
    assert "Answer this question from it: How many?" in request
    assert host.instructions().startswith("sqlite: These tools only read.")


@pytest.mark.parametrize("name", ["sqlite_explore", "sqlite://schema{+database}{?table}"])
def test_table_names_complete_once_the_database_is_known(host, database, name):
    assert host.complete(name, "table", database=database) == ["items", "names"]
    assert host.complete(name, "table", "N", database=database) == ["names"]
    assert host.complete(name, "table") == host.complete(name, "table", database=__file__) == []


def test_every_tool_says_that_it_only_reads(host):
    tools = host.tools()
    assert all(tools[f"sqlite_{name}"]["annotations"]["readOnlyHint"] for name in ("tables", "schema", "query"))


def test_named_parameters_and_columns_that_share_a_name(query):
    result = query("SELECT id AS x, name AS x FROM items WHERE name = :name", parameters={"name": "jam"})
    assert result == {"columns": ["x", "x"], "rows": [[2, "jam"]], "truncated": False, "note": None}


@settings(max_examples=25)
@given(st.none() | st.text() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False, allow_infinity=False))
def test_a_parameter_comes_back_as_it_went(query, value):
    assert query("SELECT ?", parameters=[value])["rows"] == [[value]]


def test_values_that_json_lacks(query):
    rows = query("SELECT x'00ff', 1e999, -1e999, CAST(x'61ff' AS TEXT)")["rows"]
    assert rows == [[{"hex": "00ff", "bytes": 2}, "Infinity", "-Infinity", "a\ufffd"]]


def test_bytes_that_are_not_utf8_are_never_dropped_in_silence(query):
    assert "CAST(... AS BLOB)" in query("SELECT CAST(x'636166e9' AS TEXT)")["note"]
    assert query("SELECT char(65533)")["note"] is None


def test_the_row_limit_says_when_it_cut(query):
    assert not query(f"{ENDLESS} SELECT i FROM n LIMIT 50")["truncated"]
    result = query(f"{ENDLESS} SELECT i FROM n")
    assert (len(result["rows"]), result["truncated"]) == (50, True)
    assert "limit of 50 rows" in result["note"]


def test_the_size_limits_say_when_they_cut(query):
    result = query(f"{ENDLESS} SELECT hex(zeroblob(50000)), zeroblob(50000) FROM n")
    assert result["rows"][0] == ["0" * 10_000 + "… [cut]", {"hex": "00" * 1000, "bytes": 50_000}]
    assert f"Cut after {len(result['rows'])} rows" in result["note"]
    assert "substr()" in result["note"]


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO items (name) VALUES ('x') RETURNING id",
        "WITH x AS (SELECT 1) UPDATE items SET name = 'x'",
        "DELETE FROM items",
        "DROP TABLE items",
        "CREATE TEMP TABLE scratch (a)",
        "ATTACH '{folder}/other.db' AS other",
        "VACUUM INTO '{folder}/copy.db'",
        "PRAGMA user_version = 7",
        "PRAGMA journal_mode = WAL",
        "PRAGMA query_only = OFF",
        "PRAGMA hard_heap_limit = 1",
        "BEGIN EXCLUSIVE",
    ],
)
def test_nothing_can_be_written(query, database, sql):
    path = Path(database)
    before = path.read_bytes()
    with pytest.raises(ToolError, match="read-only"):
        query(sql.format(folder=path.parent))
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_reading_pragmas_and_virtual_tables_work(query, tmp_path):
    assert query("PRAGMA user_version")["rows"] == [[0]]
    assert query("SELECT name FROM pragma_table_info('items')")["rows"] == [["id"], ["name"]]
    assert query("SELECT value FROM json_each('[7]')")["rows"] == [[7]]
    with closing(sqlite3.connect(tmp_path / "live.db")) as writer:
        writer.executescript("""
            PRAGMA journal_mode = WAL;
            CREATE VIRTUAL TABLE pages USING fts5(text);
            CREATE VIRTUAL TABLE spans USING rtree(id, low, high);
            INSERT INTO pages VALUES ('green tea');
            INSERT INTO spans VALUES (1, 0, 9);
        """)
        found = query("SELECT text, id FROM pages('tea'), spans", database=str(tmp_path / "live.db"))
    assert found["rows"] == [["green tea", 1]]


@pytest.mark.parametrize(
    ("sql", "arguments", "message"),
    [
        ("SELEC 1", {}, "syntax error"),
        ("SELECT 1; SELECT 2", {}, "one statement at a time"),
        ("-- nothing", {}, "holds no query"),
        ("SELECT ?", {}, "number of bindings"),
        ("SELECT ?", {"parameters": [2**63]}, "64-bit"),
        ("SELECT load_extension('x')", {}, "not authorized"),
        ("SELECT randomblob(900000000)", {}, "512 MiB"),
        ("SELECT * FROM items", {"database": __file__}, "is not a SQLite database"),
    ],
)
def test_bad_input_is_explained(query, sql, arguments, message):
    with pytest.raises(ToolError, match=message):
        query(sql, **arguments)


def test_a_missing_file_is_not_created(host, tmp_path):
    with pytest.raises(ToolError, match="There is no file"):
        host.call("sqlite_tables", database=str(tmp_path / "absent.db"))
    assert not list(tmp_path.iterdir())


def test_a_cancelled_query_stops(database, monkeypatch):
    monkeypatch.syspath_prepend(PACK)
    import runic_sqlite

    ctx = Context(runic_sqlite.Settings())
    ctx.cancelled = True
    with pytest.raises(ToolError, match="interrupted"):
        runic_sqlite.query(database, f"{ENDLESS} SELECT count(*) FROM n", ctx)


def test_a_wal_database_is_read_with_and_without_its_writer(host, tmp_path):
    path = tmp_path / "wal.db"
    query = {"database": str(path), "sql": "SELECT n FROM t"}
    with closing(sqlite3.connect(path)) as writer:
        writer.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (n); INSERT INTO t VALUES (1)")
        assert host.call("sqlite_query", **query)["rows"] == [[1]]
        writer.executescript("INSERT INTO t VALUES (2)")
    assert list(tmp_path.iterdir()) == [path]
    assert host.call("sqlite_query", **query)["rows"] == [[1], [2]]


def test_a_database_in_a_hidden_folder_needs_a_grant(host):
    if not host.is_confined("sqlite"):
        pytest.skip("this machine cannot confine")
    folder = Path.home() / ".shop"
    folder.mkdir()
    with closing(sqlite3.connect(folder / "shop.db")) as connection:
        connection.execute("CREATE TABLE t (n)")
    query = {"database": "~/.shop/shop.db", "sql": "SELECT count(*) FROM t"}
    with pytest.raises(ToolError, match="runic mcp sandbox sqlite --read"):
        host.call("sqlite_query", **query)
    host.grant("sqlite", read=[folder])
    assert host.call("sqlite_query", **query)["rows"] == [[0]]


def test_a_wal_file_without_its_index_is_never_skipped(host, tmp_path):
    copy = tmp_path / "copy"
    copy.mkdir()
    with closing(sqlite3.connect(tmp_path / "wal.db")) as writer:
        writer.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (n); INSERT INTO t VALUES (1)")
        for name in ("wal.db", "wal.db-wal"):
            (copy / name).write_bytes((tmp_path / name).read_bytes())
    query = {"database": str(copy / "wal.db"), "sql": "SELECT n FROM t"}
    if host.is_confined("sqlite"):
        with pytest.raises(ToolError, match="runic mcp sandbox sqlite --write"):
            host.call("sqlite_query", **query)
        host.grant("sqlite", write=[copy])
    assert host.call("sqlite_query", **query)["rows"] == [[1]]
