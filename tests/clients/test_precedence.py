"""Entries that win over the usual one, and settings that switch it off."""

import json

import pytest

from runic_mcp.clients.table import lookup
from runic_mcp.errors import RunicError

STALE = {"command": "/old/runic", "args": ["mcp", "serve", "--search"]}
STALE_LOCAL = {"type": "local", "command": ["/old/runic", "mcp", "serve", "--search"]}
OTHER = {"type": "local", "command": ["other"]}


def read(path, *keys):
    return lookup(json.loads(path.read_text()), *keys)


def nested(keys, value):
    return {keys[0]: nested(keys[1:], value)} if keys else value


def test_opencodes_newer_layout_is_edited_in_place(box, user):
    path = user.file("opencode", {"mcp": {"servers": {"runic": STALE_LOCAL, "other": OTHER}}})
    assert "/old/runic, which does not exist" in user.findings("opencode")[0][1]
    user.connect("opencode")
    assert list(read(path, "mcp")) == ["servers"]
    assert read(path, "mcp", "servers", "runic", "command") == [box.runic, "mcp", "serve", "--search"]
    assert user.is_sound("opencode")
    user.disconnect("opencode")
    assert read(path) == {"mcp": {"servers": {"other": OTHER}}}


@pytest.mark.parametrize(
    ("servers", "keys"),
    [({}, ["servers", "runic"]), ({"type": OTHER}, ["servers", "runic"]), (OTHER, ["runic"])],
    ids=["empty", "a server called type", "a server called servers"],
)
def test_a_new_or_printed_entry_follows_opencodes_layout(box, user, servers, keys):
    path = user.file("opencode", {"mcp": {"servers": servers}})
    assert lookup(box.json("config", "--client", "opencode"), "mcp", *keys, "type") == "local"
    user.connect("opencode")
    assert read(path, "mcp", *keys, "type") == "local"


@pytest.mark.parametrize(
    ("name", "file", "keys"),
    [
        ("opencode", ".config/opencode/opencode.json", ["mcp", "servers"]),
        ("opencode", ".config/opencode/opencode.jsonc", ["mcp"]),
        ("opencode", ".config/opencode/config.json", ["mcp"]),
        ("opencode", ".opencode/opencode.json", ["mcp", "servers"]),
        ("opencode", "chosen.json", ["mcp"]),
        ("opencode", "chosen/opencode.jsonc", ["mcp"]),
        ("claude-code", ".claude.json", ["projects", "/projects/shop", "mcpServers"]),
        ("claude-code", ".claude/.config.json", ["mcpServers"]),
        ("windsurf", ".config/devin/mcp_config.json", ["mcpServers"]),
        ("zed", ".config/zed/settings.json", ["linux", "context_servers"]),
        ("zed", ".config/zed/settings.json", ["profiles", "Work", "settings", "context_servers"]),
    ],
)
def test_a_second_entry_is_checked_updated_and_removed(box, user, monkeypatch, name, file, keys):
    monkeypatch.setenv("OPENCODE_CONFIG", str(box.user / "chosen.json"))
    monkeypatch.setenv("OPENCODE_CONFIG_DIR", str(box.user / "chosen"))
    user.connect(name)
    path = box.user / file
    document = read(path) if path.exists() else {}
    second = nested(keys[1:], {"runic": STALE_LOCAL if name == "opencode" else STALE})
    user.write(path, document | {keys[0]: document.get(keys[0], {}) | second})

    level, message = user.findings(name)[0]
    assert level == "error"
    assert str(path) in message
    user.connect(name)
    assert user.is_sound(name)
    entry = json.dumps(read(path, *keys, "runic"))
    assert box.runic in entry
    assert "--search" in entry
    user.disconnect(name)
    assert read(path, *keys) == {}
    assert user.findings(name) == []


def test_no_entry_is_added_that_would_lose(user):
    path = user.write(".opencode/opencode.json", {"mcp": {"runic": STALE_LOCAL}})
    assert user.connect("opencode").path == path
    assert not user.file("opencode").exists()


def test_a_file_with_two_names_is_edited_once(box, user):
    main = user.file("windsurf", {"mcpServers": {"runic": STALE}})
    link = box.user / ".config/devin/mcp_config.json"
    link.parent.mkdir(parents=True)
    link.symlink_to(main)
    assert box.run("config", "--client", "windsurf", "--write").stderr.count(".json\n") == 1


def test_another_file_matters_only_if_it_mentions_us(user):
    other = user.write(".opencode/opencode.json", "{")
    assert user.connect("opencode").changed
    other.write_text('{"mcp": {"runic": ')
    with pytest.raises(RunicError, match=r"\.opencode/opencode\.json cannot be read"):
        user.connect("opencode")
    assert not user.is_sound("opencode")


def test_a_projects_own_home_and_remote_server_stay(user):
    projects = {
        "/a": {"mcpServers": {"runic": STALE | {"env": {"RUNIC_HOME": "/its-own"}}}},
        "/b": {"mcpServers": {"runic": {"url": "https://example.com"}}},
    }
    path = user.file("claude-code", {"projects": projects})
    user.connect("claude-code")
    assert read(path, "mcpServers", "runic", "args") == ["mcp", "serve"]
    assert read(path, "projects", "/a", "mcpServers", "runic", "env") == {"RUNIC_HOME": "/its-own"}
    assert read(path, "projects", "/b") == projects["/b"]
    (first, home), (second, remote) = user.findings("claude-code")
    assert first == second == "warning"
    assert "uses the home /its-own" in home
    assert "remote server" in remote


def test_each_vscode_profile_with_servers_of_its_own_gets_an_entry(box, user):
    folder = user.file("vscode", {"servers": {"runic": STALE}}).parent
    user.connect("vscode")
    profiles = [{"location": "own"}, {"location": "shared", "useDefaultFlags": {"mcp": True}}, {"location": "gone"}, 1]
    user.write(folder / "globalStorage/storage.json", {"userDataProfiles": profiles})
    for name in ("own", "shared"):
        (folder / "profiles" / name).mkdir(parents=True)
    own = folder / "profiles/own/mcp.json"
    assert f"{own} has no entry" in user.findings("vscode")[0][1]
    user.connect("vscode")
    assert list(folder.glob("profiles/*/*")) == [own]
    assert read(own, "servers", "runic", "args") == ["mcp", "serve", "--search"]
    assert user.is_sound("vscode")


def assert_reported_as_off(user, name):
    assert "switched off" in user.connect(name).notices[-1]
    ((level, message),) = user.findings(name)
    assert level == "warning"
    assert "switched off" in message


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("codex", "[mcp_servers.runic]\nenabled = false\n"),
        ("cursor", {"mcpServers": {"runic": STALE | {"disabled": True}}}),
        ("windsurf", {"mcpServers": {"runic": STALE | {"disabled": True}}}),
        ("zed", {"context_servers": {"runic": STALE | {"enabled": False}}}),
        ("zed", {"disable_ai": True}),
        ("opencode", {"mcp": {"runic": STALE_LOCAL | {"enabled": False}}}),
        ("opencode", {"mcp": {"servers": {"runic": STALE_LOCAL | {"disabled": True}}}}),
        ("gemini", {"mcp": {"excluded": ["Runic"]}}),
        ("gemini", {"mcp": {"allowed": ["other"]}}),
        ("claude-code", {"projects": {name: {"disabledMcpServers": ["runic"]} for name in ("/", "/deleted")}}),
    ],
)
def test_a_switch_is_kept_and_reported(user, name, content):
    user.file(name, content)
    assert_reported_as_off(user, name)


@pytest.mark.parametrize(
    ("name", "file", "content"),
    [
        ("gemini", ".gemini/mcp-server-enablement.json", {"runic": {"enabled": False}}),
        ("claude-code", ".claude/settings.json", {"deniedMcpServers": [{"serverName": "runic"}]}),
        ("claude-code", ".claude/settings.json", {"allowedMcpServers": [{"serverName": "other"}]}),
    ],
)
def test_a_switch_in_another_file_is_reported(user, name, file, content):
    user.write(file, content)
    assert_reported_as_off(user, name)


def test_a_switch_with_no_command_amends_the_entry(user):
    user.connect("opencode")
    switch = {"mcp": {"runic": {"enabled": False}}}
    path = user.write(".config/opencode/opencode.jsonc", switch)
    assert_reported_as_off(user, "opencode")
    assert read(path) == switch


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("codex", "[mcp_servers.runic]\nenabled = true\n"),
        ("gemini", {"mcp": {"allowed": []}}),
        ("gemini", {"mcp": {"allowed": ["runic"], "excluded": ["other"]}}),
        ("claude-code", {"projects": {"/": {"disabledMcpServers": ["other"], "mcpServers": None}, "/a": 1}}),
    ],
)
def test_switches_that_let_us_run(user, name, content):
    user.file(name, content)
    assert user.connect(name).notices == []
    assert user.is_sound(name)
