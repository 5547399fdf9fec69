"""Explains the errors of real programs, and checks that the grant it names is one that works."""

import shutil
import sys

import pytest

from runic_mcp.process.sandbox import Denial, Rights, explain_denial
from tests.support.confinement import require

COMMANDS = {
    "python3 -c 'import sys; open(sys.argv[1])' \"$0/a file\"": ("--read", "a file"),
    "python3 -c 'import os, sys; os.listdir(sys.argv[1])' $0": ("--read", ""),
    "python3 -c 'import sys; open(sys.argv[1], \"w\")' $0/new": ("--write", ""),
    "node -e 'fs.readFileSync(process.argv[1])' \"$0/a file\"": ("--read", "a file"),
    "node -e 'fs.mkdirSync(process.argv[1])' $0/new": ("--write", ""),
    'cat "$0/a file"': ("--read", "a file"),
    'cat <"$0/a file"': ("--read", "a file"),
    "cat ../../../../work/plain": ("--read", "plain"),
    "echo >$0/plain": ("--write", "plain"),
    "bash -c 'echo >$0/new' $0": ("--write", ""),
    "ls $0": ("--read", ""),
    "mkdir $0/new": ("--write", ""),
    "rm -f $0/plain": ("--write", ""),
    "git init -q $0/new": ("--write", ""),
    "git config --file $0/plain --list": ("--read", "plain"),
    "curl -sS file://$0/plain": ("--read", "plain"),
}


@pytest.mark.parametrize("command", COMMANDS)
def test_the_grant_that_is_named_works(host, user, command):
    require(shutil.which(command.split()[0], path=user.env["PATH"]), f"{command.split()[0]} is not installed")
    work = user.file("work/a file").parent
    user.file("work/plain", "")
    option, name = COMMANDS[command]
    done = host.run("sh", "-c", command, work)
    assert done.denial == [option, str(work / name)], done.errors
    assert host.run("sh", "-c", command, work, **{option[2:]: [work / name]}).status == 0


def test_a_label_in_an_error_is_not_taken_for_a_file(tmp_path):
    assert explain_denial("  cause: Permission denied (os error 13)", Rights(), str(tmp_path)) is None


def test_a_write_to_what_can_be_read(host, user):
    path = user.file("work/file")
    assert host.probe("write", path, read=[path.parent]).denial == ["--write", str(path)]


@pytest.mark.skipif(sys.platform != "linux", reason="macOS can grant a path that is missing")
def test_making_a_granted_path_needs_its_folder(host, user):
    path = user.folder("work") / "new"
    assert host.probe("write", path, write=[path]).denial == ["--write", str(path.parent)]


def test_what_no_grant_opens(host, user):
    settings = user.file("home/.runic/settings")
    assert host.probe("read", settings).denial == [None, str(settings)]


def test_ordinary_permissions_are_not_blamed_on_the_sandbox(host, user):
    locked, script = user.file("work/locked", mode=0), user.file("work/script")
    for grants in ({}, {"read": [locked.parent]}, {"write": [locked.parent]}):
        done = host.probe("read", locked, **grants)
        assert "Permission denied" in done.errors
        assert done.denial is None
    done = host.run("sh", "-c", script, read=[script.parent])
    assert "Permission denied" in done.errors
    assert done.denial is None


@pytest.mark.parametrize(
    "text",
    [
        "",
        "git@example.invalid: Permission denied (publickey).",
        "PermissionError: [Errno 13] Permission denied",
        "HTTP 403: permission denied for '/v1/users'",
        "PermissionError: [Errno 13] Permission denied: '{0}/file'",
        "cat: /etc/hosts: Permission denied",
        "FileNotFoundError: [Errno 2] No such file or directory: '/tmp'",
        "Permission denied: '/a\0b'",
        "curl: (6) Could not resolve host: example.invalid",
        pytest.param("EACCES '/" * 10**5, id="long"),
    ],
)
def test_other_errors_are_not_denials(tmp_path, tmp_path_factory, monkeypatch, text):
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    assert explain_denial(text.format(tmp_path), Rights(write=(str(tmp_path),), network=True)) is None


@pytest.mark.parametrize(
    "text",
    [
        "socket.gaierror: [Errno -3] Temporary failure in name resolution",
        "Error: getaddrinfo EAI_AGAIN example.invalid",
        "fatal: unable to access 'https://example.invalid/': Could not resolve host: example.invalid",
        "Error: connect EPERM 127.0.0.1:80",
    ],
)
def test_the_network(text):
    assert explain_denial(text, Rights()) == Denial("--network")
