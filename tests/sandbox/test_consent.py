"""What a package declares, what the user accepts and grants, and what the commands say of it."""

import shutil
import socket
import sqlite3
import sys
from pathlib import Path

import pytest

import runic_mcp
from runic_mcp.errors import RunicError
from runic_mcp.model import Permissions
from runic_mcp.sources.permissions import read_permissions
from tests.sandbox import probes
from tests.sandbox.probes import advised, attempt, can, reading

FULL_ACCESS = "has full access to your files and the network"
NOTHING = "is confined, and may use only its own files; it has no network"


def notes(box, name):
    (box.user / name).mkdir()
    (box.user / name / "note").write_text("text")
    return box.user / name / "note"


def test_the_commands_say_what_a_package_may_do(box):
    probes.executable(box, "plain")
    probes.executable(box, permissions={"read": ["~/Notes", "${VAULT}"], "write": ["~/Out"], "network": True})
    words = f"read {box.user}/Notes, the path in its setting VAULT and write {box.user}/Out; it may use the network"
    assert words in box.run("show", "exe").stdout
    assert not (box.user / "Out").exists()
    for said in (box.run("enable", "exe", "plain").stderr, box.run("list", "--long").stdout):
        assert words in said
        assert FULL_ACCESS in said
    assert can(box.serve(), "exe", "write", box.user / "Out/new")
    assert "could read a granted file, and not the one beside it" in box.run("doctor", status=None).stdout
    assert FULL_ACCESS in box.run("sandbox", "exe", "--off").stderr


@pytest.mark.parametrize("kind", ["pack", "module", "server"])
def test_the_first_run_is_confined(box, kind):
    mark = box.work / "mark"
    first = f"import contextlib\nwith contextlib.suppress(OSError): open({str(mark)!r}, 'w').close()"
    if kind == "pack":
        probes.pack(box, first=first, package_id="it")
        words = ["enable", "it", "--sandbox"]
    elif kind == "module":
        folder = box.folder("it", at=box.root / "it", module="code.py")
        (folder / "code.py").write_text(f"{first}\n{probes.PACK}")
        words = ["add", folder, "--sandbox"]
    else:
        words = ["add", "it", "--sandbox", *probes.server(box, first)]
    assert NOTHING in box.run(*words).stderr
    assert not mark.exists()
    box.run("sandbox", "it", "--off")
    box.run("call", "it_probe", "action=read", "target=/dev/null")
    assert mark.exists()


def test_a_denial_at_import_gives_a_command_that_works(box, key):
    probes.pack(box, "", first=f"open({str(key)!r}).close()")
    client = box.serve()
    box.run(*advised(box.fails("enable", "pack")))
    assert can(client, "pack", "read", key)


def test_a_denial_gives_a_command_that_works_and_restarts_the_package(box):
    note = notes(box, 'my $notes "x"')
    probes.pack(box, "")
    box.run("enable", "pack")
    client = box.serve()
    for action, target in (("read", note), ("write", note.with_name("new"))):
        before = client.call("pack_pid")
        box.run(*advised(attempt(client, "pack", action, target)))
        assert can(client, "pack", action, target)
        assert client.call("pack_pid") != before
    assert "which cannot be granted" in attempt(client, "pack", "read", box.home.config)
    assert "the host's own code" in box.fails("sandbox", "pack", "--write", Path(runic_mcp.__file__).parent)


def test_a_refused_overwrite_names_the_option_that_allows_it(box):
    probes.pack(box, "")
    box.run("enable", "pack")
    assert "use --write instead" in attempt(box.serve(), "pack", "write", notes(box, "Notes"))


def test_a_declared_path_that_nothing_opens_is_named_at_consent(box):
    source = str(Path(runic_mcp.__file__).parent)
    probes.executable(box, permissions={"read": [str(box.home.root)], "write": [source]})
    said = box.run("enable", "exe").stderr
    assert f"But {box.home.root} is in the Runic home" in said
    assert f"But {source} holds the host's own code" in said


@pytest.mark.skipif(sys.platform != "linux", reason="only Landlock grants a folder entry by entry")
def test_a_worker_is_renewed_for_a_file_that_is_newer_than_its_sandbox(box, key):
    probes.pack(box, reading("~"))
    box.run("enable", "pack")
    client = box.serve()
    worker = client.call("pack_pid")
    note = notes(box, "Later")
    assert "--read" in attempt(client, "pack", "read", key)
    assert client.call("pack_pid") == worker
    assert "Try again" in attempt(client, "pack", "read", note)
    assert can(client, "pack", "read", note)
    assert "--write" in attempt(client, "pack", "write", note)


@pytest.mark.parametrize("kind", ["exe", "pack"])
def test_an_edit_can_narrow_a_declaration_but_not_widen_or_drop_it(box, kind):
    old, new, never = (notes(box, name) for name in ("Old", "New", "Never"))

    def declare(*paths, dropped=False):
        if kind == "exe":
            probes.executable(box, **{} if dropped else {"permissions": {"read": list(map(str, paths))}})
        elif dropped:
            probes.pack(box).unlink()
        else:
            probes.pack(box, reading(*paths))

    def reached():
        return [path for path in (old, new, never) if can(client, kind, "read", path)]

    declare(old)
    box.run("enable", kind)
    client = box.serve()
    assert reached() == [old]
    declare(old, new)
    assert reached() == [old]
    assert (
        f"keeps its earlier rights until you run: runic mcp enable {kind}"
        in box.run("sandbox", kind, "--network").stderr
    )
    assert reached() == [old]
    box.run("enable", kind)
    assert reached() == [old, new]
    declare(new)
    assert reached() == [new]
    declare(dropped=True)
    assert never not in reached()
    assert FULL_ACCESS in box.run("enable", kind).stderr
    assert never in reached()


def test_a_setting_grants_where_it_led_when_it_was_set(box, key):
    note, link = notes(box, "Vault"), box.user / "link"
    link.symlink_to(note.parent)
    probes.executable(box, permissions={"read": ["${VAULT}"]}, settings=[{"name": "VAULT", "description": "Notes."}])
    box.run("enable", "exe")
    client = box.serve()
    assert not can(client, "exe", "read", note)
    box.run("set", "exe", "VAULT=~/link")
    assert can(client, "exe", "read", link / "note")
    link.unlink()
    link.symlink_to(key.parent)
    assert not can(client, "exe", "read", link / key.name)
    box.run("unset", "exe", "VAULT")
    assert not can(client, "exe", "read", note)


@pytest.mark.parametrize("is_declared", [True, False])
def test_a_path_that_becomes_a_link_is_refused_until_its_target_is_granted(box, key, is_declared):
    folder = notes(box, "Notes").parent
    probes.executable(box, permissions={"read": ["~/Notes"] * is_declared})
    box.run("enable", "exe", *["--read", folder] * (not is_declared))
    shutil.rmtree(folder)
    folder.symlink_to(key.parent)
    box.run("enable", "exe")
    client = box.serve()
    assert f"now leads to {key.parent}" in attempt(client, "exe", "read", key)
    box.run("sandbox", "exe", "--read", key.parent)
    assert can(client, "exe", "read", key)


def test_a_damaged_declaration_stops_the_pack(box, key):
    file = probes.pack(box, "")
    box.run("enable", "pack")
    client = box.serve()
    assert not can(client, "pack", "read", key)
    file.write_text("read = [")
    assert "runic-permissions.toml" in str(client.reply(client.begin("pack_pid")))
    assert "runic-permissions.toml" in box.fails("enable", "pack")
    file.write_text("network = false")
    assert not can(client, "pack", "read", key)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'reed = ["/"]', "only keys are"),
        (b'read = "/"', "an array"),
        (b'read = ["notes"]', "starts with /"),
        (b'read = ["~/a/../.ssh"]', "no .. in it"),
        (b'read = ["~root"]', "starts with /"),
        (b'network = "no"', "true or false"),
        (b"[permissions]\nnetwork = true", "only keys are"),
        ("network = true".encode("utf-16"), "not UTF-8"),
        (b"read = " + b"[" * 5000, "cannot be read"),
        (b"#" * 70_000, "64 KiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_in_a_declaration_is_named(box, content, cause):
    probes.pack(box).write_bytes(content)
    with pytest.raises(RunicError, match=cause):
        read_permissions(box.site, "runic_pack")


def test_a_declaration_saved_on_windows_is_read(box):
    probes.pack(box).write_bytes('\ufeffread = ["~/é"]\r\nnetwork = true\r\n'.encode())
    assert read_permissions(box.site, "runic_pack:Plugin") == Permissions(("~/é",), (), True)


def test_a_runtime_with_its_own_openssl_reads_its_config_but_no_private_key(box):
    for name in ("bin/node", "ssl/openssl.cnf", "ssl/private/key"):
        (box.user / ".conda" / name).parent.mkdir(parents=True, exist_ok=True)
        (box.user / ".conda" / name).touch()
    probes.executable(box, permissions={})
    box.run("enable", "exe")
    client = box.serve(env={"PATH": f"{box.user}/.conda/bin:{box.env['PATH']}"})
    assert can(client, "exe", "read", box.user / ".conda/ssl/openssl.cnf")
    assert not can(client, "exe", "read", box.user / ".conda/ssl/private/key")


def test_neither_disable_nor_a_lost_config_lifts_the_sandbox(box, key):
    probes.executable(box)
    box.run("enable", "exe", "--sandbox")
    box.run("disable", "exe")
    assert NOTHING in box.run("enable", "exe").stderr
    box.home.config.unlink()
    assert not can(box.serve(), "exe", "read", key)


def test_grants_are_shown_and_go_with_a_folders_registration(box):
    folder = box.folder("f", at=box.root / "f", permissions={"read": ["/"]})
    (notes := box.user / ".notes").mkdir()
    box.run("add", folder)
    assert "(other hidden files" in box.run("sandbox", "f", "--read", notes, "--network").stderr
    assert f"Grants\tread {notes}, the network\n" in box.run("show", "f").stdout
    box.run("remove", "f")
    assert "may read / (hidden files of your home are left out); it has no network" in box.run("add", folder).stderr


DATABASE = """
import os, sqlite3, sys
try:
    sqlite3.connect(os.path.expanduser("~/data/shop.db")).execute("create table t (a)")
except sqlite3.Error as error:
    sys.exit(print('{"error": "%s"}' % error) or 1)
print("{}")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="macOS can grant a path that is missing")
@pytest.mark.parametrize("exists", [True, False])
def test_a_database_that_is_granted_without_its_folder_gives_a_command_that_works(box, exists):
    (database := box.user / "data/shop.db").parent.mkdir()
    if exists:
        sqlite3.connect(database).execute("create table first (a)").connection.close()
    box.folder("exe", DATABASE, shebang=f"#!{box.python} -IS", permissions={"write": ["~/data/shop.db"]})
    words = advised(box.run("enable", "exe").stderr)
    assert words == advised(box.fails("call", "exe_run")) == ["sandbox", "exe", "--write", str(database.parent)]
    assert "cannot" not in box.run(*words).stderr
    box.run("call", "exe_run")


def test_a_mistake_in_the_code_is_not_blamed_on_the_sandbox(box):
    probes.pack(box, "", first="len(1)")
    assert "confined" not in box.fails("enable", "pack")


def test_a_denial_names_a_path_that_is_in_a_servers_variable(box):
    note = notes(box, "Notes")
    box.run("add", "srv", "--sandbox", "--env", f"NOTES={note.parent}", *probes.server(box))
    assert advised(attempt(box.serve(), "srv", "read", note)) == ["sandbox", "srv", "--read", str(note)]


@pytest.mark.skipif(sys.platform != "linux", reason="only Landlock grants a folder entry by entry")
def test_a_denial_that_no_single_grant_ends_says_what_to_do(box):
    probes.executable(box, permissions={"write": ["~", "~/.notesrc", "~/.notes"]})
    box.run("enable", "exe")
    assert [(box.user / name).is_dir() for name in (".notesrc", ".notes")] == [False, True]
    client = box.serve()
    assert "Make a folder for it there" in attempt(client, "exe", "write", box.user / "new.txt")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := str(box.root / "s"))
        listener.listen()
        assert "a unix socket" in attempt(client, "exe", "unix", address)
