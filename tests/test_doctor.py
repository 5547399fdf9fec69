import shutil


def examine(box, status):
    report = box.json("doctor", "--json", status=status)
    return {(finding["level"], finding["subject"]): finding["message"] for finding in report["findings"]}


def test_a_new_machine_has_no_fault(box):
    findings = examine(box, status=0)
    assert "listed 2 tools" in findings["ok", "server"]
    assert "no data yet" in findings["ok", "usage"]
    assert "runic mcp config" in findings["warning", "clients"]


def test_each_fault_comes_with_its_fix_and_no_tool_is_called(box):
    many = [{"name": f"t{n}", "description": "d", "inputSchema": {"type": "object"}} for n in range(101)]
    sound = box.folder("sound", "touch called", tools=many)
    box.folder("node", shebang="#!/usr/bin/env no-such-node")
    box.folder("unset", settings=[{"name": "KEY", "required": True}])
    deleted = box.folder("deleted")
    (box.site / "a_library.py").write_text("")
    box.pack("needy", "import a_library\ndef one(): ...", tools="one")
    uninstalled = box.pack("gone", "def one(): ...", tools="one")
    for package_id in ("sound", "node", "unset", "deleted", "needy", "gone"):
        box.run("enable", package_id)
    box.run("config", "--client", "windsurf", "--write")
    (box.site / "a_library.py").unlink()
    shutil.rmtree(uninstalled)
    shutil.rmtree(deleted)
    box.home.config.write_text(box.home.config.read_text() + '[packages.x."pip:x"]\ntimeout = 5\n')
    box.home.config.chmod(0o644)
    box.home.snapshot.write_text("{")

    findings = examine(box, status=1)
    for key, fix in {
        ("error", "mcp-host.toml"): "chmod 600",
        ("error", "node"): "no-such-node, which is not on PATH",
        ("error", "unset"): "runic mcp set unset KEY",
        ("error", "needy"): "No module named 'a_library'",
        ("error", "gone"): "runic mcp remove gone",
        ("error", "usage"): "mcp-state.json",
        ("warning", "deleted"): f"runic mcp remove {deleted}",
        ("warning", "windsurf"): "it takes 100 tools",
        ("warning", "mcp-host.toml"): "Did you mean timeout_seconds?",
        ("ok", "sound"): "ready",
    }.items():
        assert fix in findings[key]
    assert not (sound / "called").exists()
    box.run("remove", deleted)
    assert str(deleted) not in box.home.registrations.read_text()
    box.run("remove", "gone")
    assert "gone" not in box.home.config.read_text()
