import json
import os
import shutil

COUNTS_IMPORTS = """
open(os.path.expanduser("~/imports"), "a").write("x")
def {name}():
    "A tool."
    return "{name}"
"""


def imports(box):
    return len((box.user / "imports").read_text()) if (box.user / "imports").exists() else 0


def tools(box, **options):
    return [row[0] for row in box.rows(**options) if "_" in row[0] and not row[0].startswith("runic_")]


def test_a_pack_is_never_imported_until_enabled_and_then_listed_from_the_cache(box):
    box.pack("My_Pack", COUNTS_IMPORTS.format(name="one"), tools="one", distribution="Some_Dist")
    assert ["my-pack", "disabled", "pip", "some-dist"] in box.rows()
    assert "runic mcp enable my-pack" in box.fails("call", "my-pack_one")
    box.run("set", "my-pack", "A=1")
    client = box.serve()
    assert list(client.tools()) == ["runic_limits", "runic_health"]
    assert (client.finish(), imports(box)) == (0, 0)

    box.run("enable", "my-pack")
    client = box.serve()
    assert tools(box) == ["my-pack_one"]
    assert "my-pack_one" in client.tools()
    assert imports(box) == 1
    assert [client.text("my-pack_one"), client.text("my-pack_one")] == ["one", "one"]
    assert imports(box) == 2


def test_the_cache_follows_an_upgrade_and_an_uninstall_and_may_be_lost(box):
    metadata = box.pack("p", COUNTS_IMPORTS.format(name="one"), tools="one")
    box.run("enable", "p")
    shutil.rmtree(metadata)
    metadata = box.pack("p", COUNTS_IMPORTS.format(name="other"), tools="other", version="2.0")
    assert tools(box) == ["p_other"]
    for cached in box.home.cache.rglob("*.json"):
        cached.write_text('{"tools": [{')
    assert tools(box) == ["p_other"]
    shutil.rmtree(box.home.cache)
    assert tools(box) == ["p_other"]
    shutil.rmtree(metadata)
    assert tools(box) == []


def test_the_cache_follows_stored_and_granted_settings(box):
    source = """
    from pydantic import BaseModel
    class Settings(BaseModel):
        name: str = "plain"
    @hookimpl
    def runic_settings(): return Settings
    @hookimpl
    def runic_tools(settings): return [tool(name=settings.name)(lambda: 1)]
    """
    box.pack("p", source)
    box.run("enable", "p", "--pass-env", "P_*")
    box.run("set", "p", "name=stored")
    assert tools(box) == ["p_stored"]
    assert tools(box, env={"P_NAME": "granted"}) == ["p_granted"]
    box.run("unset", "p", "P_NAME")
    assert tools(box) == ["p_plain"]
    assert "P_NAME\tplain (default)" in box.run("show", "p").stdout


def test_an_edit_to_an_editable_install_counts_even_within_one_second_and_at_one_size(box):
    metadata = box.pack("p", COUNTS_IMPORTS.format(name="aaa"), tools="aaa")
    (metadata / "direct_url.json").write_text(json.dumps({"url": box.site.as_uri(), "dir_info": {"editable": True}}))
    source = box.site / "runic_p.py"
    box.run("enable", "p")
    (bytecode,) = box.site.glob("__pycache__/runic_p.*")
    second = source.stat().st_mtime_ns // 10**9 * 10**9
    source.write_text(source.read_text().replace("aaa", "bbb"))
    os.utime(bytecode, ns=(second + 1, second + 1))
    os.utime(source, ns=(second + 2, second + 2))
    assert box.run("call", "p_bbb").stdout == "bbb\n"


def test_a_failed_import_is_tried_again_once_something_is_installed(box):
    box.pack("p", "import a_library\ndef one(): return 1", tools="one")
    assert "ModuleNotFoundError: No module named 'a_library'" in box.fails("enable", "p")
    (box.site / "a_library.py").write_text("")
    assert tools(box) == ["p_one"]


def test_bad_metadata_and_a_bad_id_hide_nothing_else(box):
    (box.pack("a", "") / "entry_points.txt").write_text("[runic_mcp]\nno equals sign")
    box.pack("runic", "", distribution="claims_builtin")
    box.pack("c", "")
    rows = box.rows()
    assert [row[2] for row in rows if row[0] == "invalid"] == ["claims-builtin", "runic-a"]
    assert ["c", "disabled", "pip", "runic-c"] in rows


def test_the_working_directory_is_the_packs_but_shadows_nothing(box):
    (box.work / "pluggy.py").write_text("raise SystemExit('shadowed')")
    box.pack("p", "def where(): return os.getcwd()", tools="where")
    box.run("enable", "p")
    assert box.run("call", "p_where").stdout.strip() == str(box.work)


def test_a_secret_that_a_validator_quotes_is_neither_shown_nor_cached(box):
    source = """
    from pydantic import BaseModel, SecretStr, field_validator
    class Settings(BaseModel):
        token: SecretStr
        @field_validator("token")
        def check(cls, token): raise ValueError(f"bad {token.get_secret_value()}")
    @hookimpl
    def runic_settings(): return Settings
    """
    box.pack("p", source)
    box.run("set", "p", "P_TOKEN=s3cr3t")
    assert "bad ***" in box.run("enable", "p").stderr
    assert not any("s3cr3t" in path.read_text() for path in box.home.cache.rglob("*.json"))
