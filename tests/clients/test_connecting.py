import codecs
import json
import os
import tomllib

import pytest

from runic_mcp.clients import connections
from runic_mcp.clients.table import CLIENTS
from runic_mcp.errors import RunicError

LINUX_FILES = {
    "claude-desktop": (".config/Claude/claude_desktop_config.json", "mcpServers"),
    "claude-code": (".claude.json", "mcpServers"),
    "cursor": (".cursor/mcp.json", "mcpServers"),
    "vscode": (".config/Code/User/mcp.json", "servers"),
    "codex": (".codex/config.toml", "mcp_servers"),
    "gemini": (".gemini/settings.json", "mcpServers"),
    "windsurf": (".codeium/windsurf/mcp_config.json", "mcpServers"),
    "zed": (".config/zed/settings.json", "context_servers"),
    "opencode": (".config/opencode/opencode.json", "mcp"),
}


def entry_in(path, key="mcpServers"):
    return (tomllib if path.suffix == ".toml" else json).loads(path.read_text("utf-8-sig"))[key]["runic"]


@pytest.mark.parametrize("name", CLIENTS)
def test_each_client_gets_its_form_in_its_file(box, user, name):
    path = user.connect(name).path
    entry = entry_in(path, LINUX_FILES[name][1])
    assert entry.pop("environment" if name == "opencode" else "env")["RUNIC_HOME"] == str(box.home.root)
    common = {"command": box.runic, "args": ["mcp", "serve"]}
    forms = {
        "vscode": common | {"type": "stdio"},
        "opencode": {"type": "local", "command": [box.runic, "mcp", "serve"]},
    }
    assert entry == forms.get(name, common)
    assert path.stat().st_mode & 0o777 == 0o600
    assert not user.connect(name).changed
    assert user.disconnect(name).changed
    assert "runic" not in path.read_text()


def test_where_the_files_are(box, user, monkeypatch):
    def places():
        return {name: os.path.relpath(client.files()[0], box.user) for name, client in CLIENTS.items()}

    monkeypatch.setattr("sys.platform", "linux")
    assert places() == {name: path for name, (path, _) in LINUX_FILES.items()}
    for variable in ("XDG_CONFIG_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME"):
        monkeypatch.setenv(variable, str(box.user / "moved"))
    assert {name for name, path in places().items() if not path.startswith("moved/")} == {"cursor", "windsurf"}
    monkeypatch.setattr("sys.platform", "darwin")
    assert places()["vscode"] == "Library/Application Support/Code/User/mcp.json"
    assert places()["zed"] == ".config/zed/settings.json"


def test_opencodes_other_file_name_is_used_when_it_exists(user):
    commented = user.file("opencode", "{}").with_suffix(".jsonc")
    assert user.connect("opencode").path.suffix == ".json"
    commented.write_text("// mine\n")
    assert user.disconnect("opencode").changed
    assert user.connect("opencode").path == commented


def test_the_users_additions_to_our_entry_stay(box, user):
    template = """// mine
{
\t"context_servers": {
\t\t"runic": {
\t\t\t"command": "%s", // moved
\t\t\t"args": [%s"serve", /* small */ "--only", "git_*",],
\t\t\t"timeout": 1e3,
\t\t\t"env": {"TOKEN": "caf\\u00e9", "PATH": "/mine:/usr/bin%s"%s},
\t\t},
\t},
}""".replace("\n", "\r\n")
    path = user.file("zed", template % ("/old/runic-mcp", "", "", ""))
    outcome = user.connect("zed")
    added = "".join(f":{folder}" for folder in ("/bin", "/usr/sbin", "/sbin") if os.path.isdir(folder))
    assert path.read_bytes().decode() == template % (box.runic, '"mcp", ', added, f', "RUNIC_HOME": "{box.home.root}"')
    assert "used to run: /old/runic-mcp serve" in outcome.notices[0]


def test_the_users_additions_stay_in_toml(box, user):
    template = """model = "x"  # mine

[mcp_servers.runic]
command = "%s" # moved
args = [
  %s"serve",
  "--search", # small
]
startup_timeout_sec = 20

[mcp_servers.runic.env]
TOKEN = 'a'
RUNIC_HOME = "%s"

# About the next one.
[tui]
""".replace("\n", "\r\n")
    path = user.file("codex", template % ("/old", "", "/elsewhere"))
    assert "/elsewhere" in user.connect("codex").notices[-1]
    assert path.read_bytes().decode() == template % (box.runic, '"mcp",\r\n  ', box.home.root)
    user.disconnect("codex")
    assert path.read_bytes().decode() == 'model = "x"  # mine\r\n\r\n# About the next one.\r\n[tui]\r\n'


def test_path_leaves_out_what_will_not_last(box, user, monkeypatch):
    lasting, cached = user.program("a").parent, user.program("a", folder="cache/1/bin").parent
    (box.root / "cache/CACHEDIR.TAG").touch()
    monkeypatch.setenv("PATH", f".::{cached}:{lasting}:/absent:{lasting}")
    assert entry_in(user.connect("cursor").path)["env"]["PATH"].startswith(f"{lasting}:/usr/bin:/bin")


def test_a_terminal_client_gets_a_path_only_for_an_interpreter(box, user, monkeypatch):
    assert "PATH" not in entry_in(user.connect("gemini").path)["env"]
    box.run("add", box.folder("demo", at=box.work / "demo", shebang="#!/usr/bin/env own-shell"))
    assert "Install own-shell" in user.connect("gemini").notices[0]
    monkeypatch.setenv("PATH", str(user.program("own-shell").parent))
    assert user.connect("gemini").notices == []
    assert entry_in(user.file("gemini"))["env"]["PATH"].endswith(f":{box.root / 'programs'}")


def test_an_odd_home_is_written_as_text(box, user):
    box.home.root = box.root / 'it\'s "$mine" \\ é 🙂'
    assert entry_in(user.connect("codex").path, "mcp_servers")["env"] == {"RUNIC_HOME": str(box.home.root)}


def test_link_mode_and_backup(box, user):
    target = box.work / "dotfile.json"
    target.write_text("{}")
    target.chmod(0o640)
    link = user.file("claude-code")
    link.symlink_to(target)
    backup = user.connect("claude-code").backup
    assert not user.connect("claude-code").changed
    assert link.is_symlink()
    assert entry_in(target)
    assert (target.stat().st_mode & 0o777, backup.stat().st_mode & 0o777) == (0o640, 0o600)
    assert backup.read_text() == "{}"
    assert {*box.work.iterdir(), *box.user.iterdir()} == {target, link, backup}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("cursor", ""),
        ("cursor", " \n"),
        ("cursor", '{"mcpServers": null}'),
        ("cursor", '{"mcpServers": {"runic": {"args": [], "env": null}}}'),
        ("claude-code", '{"history": "cut in half \\ud83d", "deep": ' + "[" * 100 + "]" * 100 + "}"),
    ],
)
def test_unusual_but_valid_files(user, name, content):
    path = user.file(name, content)
    user.connect(name)
    assert entry_in(path)["args"] == ["mcp", "serve"]


@pytest.mark.parametrize(("name", "kept"), [("claude-desktop", False), ("gemini", False), ("vscode", True)])
def test_a_bom_goes_only_where_it_does_harm(user, name, kept):
    path = user.connect(name).path
    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes())
    assert user.connect(name).changed != kept
    user.disconnect(name)
    assert path.read_bytes().startswith(codecs.BOM_UTF8) == kept


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("zed", '// a\n{\n"a": 1 /* b */\n"b": 2}', "line 4"),
        ("zed", '{\n"a": [,]}', "line 2"),
        ("zed", "{\n'a': 1}", "line 2"),
        ("zed", '{"a": 1}\n/* open', "line 2"),
        ("claude-desktop", '{\n// mine\n"a": 1}', "line 2.*a comment"),
        ("claude-desktop", '{\n"a": 1,}', "line 2.*a comma"),
        ("cursor", b'{\n"a": "caf\xe9"}', "line 2 is not UTF-8"),
        ("cursor", "[]", "one object"),
        ("cursor", '{"mcpServers": []}', '"mcpServers" should be'),
        ("cursor", '{"mcpServers": {"runic": {"args": "serve"}}}', '"args" should be a list'),
        ("cursor", '{"mcpServers": {"runic": {"url": "https://example.com"}}}', "remote server"),
        ("codex", "a = 1\nb = \n", "line 2"),
        ("codex", "[t]\na = 1\na = 2\n", "line 3"),
    ],
)
def test_a_file_that_cannot_be_understood_is_left_alone(user, name, content, message):
    path = user.file(name, content)
    before = path.read_bytes()
    with pytest.raises(RunicError, match=message):
        user.connect(name)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_an_edit_that_would_change_more_is_not_saved(user, monkeypatch):
    path = user.file("cursor", '{"a": 1}')
    monkeypatch.setattr("runic_mcp.clients.files.patch_json", lambda text, patch: "{}")
    with pytest.raises(RunicError, match="cannot be edited safely"):
        user.connect("cursor")
    assert path.read_text() == '{"a": 1}'


def test_removing_nothing_creates_nothing(box, user):
    assert not user.disconnect("codex").changed
    assert list(box.user.iterdir()) == []


def test_a_save_by_the_client_while_we_write_is_kept(user, monkeypatch):
    path = user.file("claude-code", '{"starts": 1}')
    fsync = os.fsync

    def client_saves_once(descriptor):
        monkeypatch.setattr(os, "fsync", fsync)
        path.write_text('{"starts": 2}')

    monkeypatch.setattr(os, "fsync", client_saves_once)
    assert user.connect("claude-code").backup.read_text() == '{"starts": 2}'
    assert json.loads(path.read_text())["starts"] == 2
    assert entry_in(path)


def test_a_client_that_holds_its_lock_finishes_first(user, monkeypatch):
    path = user.file("claude-code", '{"starts": 1}')
    lock = path.with_name(".claude.json.lock")
    lock.mkdir()

    def client_finishes(seconds):
        path.write_text('{"starts": 2}')
        lock.rmdir()

    monkeypatch.setattr("time.sleep", client_finishes)
    user.connect("claude-code")
    assert json.loads(path.read_text())["starts"] == 2
    assert entry_in(path)
    assert not lock.exists()


def test_a_dead_clients_lock_is_ignored(user):
    lock = user.file("claude-code").with_name(".claude.json.lock")
    lock.mkdir()
    os.utime(lock, (0, 0))
    assert user.connect("claude-code").changed
    assert lock.exists()


def test_a_file_that_never_rests_is_given_up(user, monkeypatch):
    monkeypatch.setattr(connections, "replace_if_unchanged", lambda *_: False)
    with pytest.raises(RunicError, match="Quit Claude Code"):
        user.connect("claude-code")
