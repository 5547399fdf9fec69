import os
import subprocess
import sys
from pathlib import Path

import pytest

from plugins_sdk import ToolError
from plugins_sdk.testing import ScratchHost


class Repository:
    def __init__(self, folder):
        self.folder = folder
        self.path = str(folder)

    def git(self, *words, stdin=None, check=True):
        command = ["git", "-C", self.path, "-c", "user.name=Zoë", "-c", "user.email=zoe@example.com", *words]
        return subprocess.run(command, input=stdin, capture_output=True, check=check).stdout.decode().strip()

    def write(self, files):
        for name, content in files.items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).write_bytes(content)

    def commit(self, message, files):
        self.write(files)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--file=-", stdin=message.encode())


def new_repository(folder):
    folder.mkdir()
    repository = Repository(folder)
    repository.git("init", "--initial-branch=main")
    return repository


@pytest.fixture(scope="module")
def host():
    with ScratchHost() as host:
        host.add(Path(__file__).parents[1])
        yield host


@pytest.fixture
def repo(tmp_path):
    repository = new_repository(tmp_path / "a repo")
    repository.commit("First\n\nWith a body.", {"notes.txt": b"one\ntwo\n", "src/app.py": b"pass\n"})
    return repository


def subjects(result):
    return [commit["subject"] for commit in result["commits"]]


def test_status_tells_each_kind_of_change(host, repo):
    repo.git("branch", "base")
    repo.git("branch", "--set-upstream-to=base")
    repo.commit("Second", {})
    repo.git("mv", "src/app.py", "src/new name.py")
    repo.write({"notes.txt": b"changed\n", "fresh": b""})
    assert host.call("git_status", repository=f"{repo.path}/src") == {
        "branch": "main",
        "commit": repo.git("rev-parse", "HEAD"),
        "upstream": "base",
        "ahead": 1,
        "behind": 0,
        "files": [
            {"path": "notes.txt", "unstaged": "modified"},
            {"path": "src/new name.py", "staged": "renamed", "from": "src/app.py"},
            {"path": "fresh", "unstaged": "untracked"},
        ],
        "truncated": False,
    }


def test_status_in_a_conflict_on_a_detached_head(host, repo):
    repo.commit("Ours", {"notes.txt": b"ours\n"})
    repo.git("switch", "--detach", "HEAD~")
    repo.commit("Theirs", {"notes.txt": b"theirs\n"})
    repo.git("merge", "main", check=False)
    status = host.call("git_status", repository=repo.path)
    assert (status["branch"], status["files"]) == (None, [{"path": "notes.txt", "unstaged": "conflicted"}])


def test_log_pages_and_narrows(host, repo):
    repo.commit("Second", {"src/app.py": b"print()\n"})
    page = host.call("git_log", repository=repo.path, limit=1)
    assert (subjects(page), page["truncated"]) == (["Second"], True)
    assert "skip=1" in page["note"]
    rest = host.call("git_log", repository=repo.path, limit=1, skip=1)
    assert (rest["commits"][0]["author"], rest["commits"][0]["body"]) == ("Zoë", "With a body.")
    assert not rest["truncated"]
    assert subjects(host.call("git_log", repository=f"{repo.path}/src", path="notes.txt")) == ["First"]
    assert subjects(host.call("git_log", repository=repo.path, revision="HEAD~..HEAD")) == ["Second"]


def test_a_new_repository_under_the_home(host):
    new_repository(Path.home() / "new-repository")
    assert host.call("git_log", repository="~/new-repository") == {"commits": [], "truncated": False}
    assert host.call("git_status", repository="~/new-repository")["commit"] is None


def test_blame_names_the_commit_of_each_line(host, repo):
    repo.commit("Second", {"notes.txt": b"one\ncaf\xe9\r\n\tthree"})
    blame = host.call("git_blame", repository=repo.path, path="notes.txt")
    lines = [(line["line"], line["text"], blame["commits"][line["commit"]]["subject"]) for line in blame["lines"]]
    assert lines == [(1, "one", "First"), (2, "caf\\xe9\r", "Second"), (3, "\tthree", "Second")]
    earlier = host.call("git_blame", repository=repo.path, path="notes.txt", revision="HEAD~", start_line=2, end_line=9)
    assert [line["text"] for line in earlier["lines"]] == ["two"]


def test_any_name_from_status_can_be_asked_about(host, repo):
    names = ["--output=stolen", ":(glob)*", "*", 'line\nbreak "é"', "$(touch stolen)"]
    names += [os.fsdecode(b"caf\xe9")] if sys.platform == "linux" else []  # macOS takes only UTF-8 names.
    repo.write(dict.fromkeys(names, b"text\n"))
    paths = [file["path"] for file in host.call("git_status", repository=repo.path)["files"]]
    assert len(paths) == len(names)
    repo.commit("Odd names", {})
    for path in paths:
        assert subjects(host.call("git_log", repository=repo.path, path=path)) == ["Odd names"]
        assert host.call("git_blame", repository=repo.path, path=path)["lines"][0]["text"] == "text"
    assert not (repo.folder / "stolen").exists()


def test_long_output_is_cut_and_says_so(host, repo):
    repo.commit("\x01" * 100_000, {"long": b"x" * 200_000 + b"\n" + "\x01é\n".encode() * 5000})
    repo.write({f"{number:0200}": b"" for number in range(400)})
    status = host.call("git_status", repository=repo.path)
    assert status["truncated"]
    assert f"first {len(status['files'])} files" in status["note"]
    assert subjects(host.call("git_log", repository=repo.path))[0].endswith("[cut]")
    blame = host.call("git_blame", repository=repo.path, path="long")
    assert blame["lines"][0]["text"] == "x" * 1000 + "… [cut]"
    assert f"start_line={len(blame['lines']) + 1}." in blame["note"]


@pytest.mark.parametrize(
    ("tool", "arguments", "message"),
    [
        ("git_status", {"repository": "."}, "Give an absolute path"),
        ("git_status", {"repository": "~/no such folder"}, "is not a folder"),
        ("git_status", {"repository": "~"}, "not a git repository"),
        ("git_log", {"revision": "--output=stolen"}, "starts with a hyphen"),
        ("git_log", {"revision": "nowhere"}, "bad revision"),
        ("git_log", {"path": "a\0b"}, "NUL"),
        ("git_blame", {"path": "absent"}, "no such path"),
        ("git_blame", {"path": "notes.txt", "start_line": 2, "end_line": 1}, "before start_line"),
    ],
)
def test_bad_input_is_explained(host, repo, tool, arguments, message):
    with pytest.raises(ToolError, match=message):
        host.call(tool, **{"repository": repo.path, **arguments})


@pytest.fixture
def program(tmp_path):
    """Leaves the file `ran` beside itself."""
    path = tmp_path / "program"
    path.write_text(f"#!/bin/sh\ntouch '{tmp_path}/ran'\nexit 1\n")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize(
    ("key", "plain_command"),
    [
        ("core.fsmonitor", "status"),
        ("filter.x.clean", "status"),
        ("filter.x.process", "status"),
        ("diff.x.textconv", "blame notes.txt"),
        ("gpg.program", "log"),
    ],
)
def test_the_config_starts_no_program(host, repo, program, key, plain_command):
    signature = "\ngpgsig -----BEGIN PGP SIGNATURE-----\n -----END PGP SIGNATURE-----\n\n"
    signed = repo.git("cat-file", "commit", "HEAD").replace("\n\n", signature, 1)
    repo.git("update-ref", "HEAD", repo.git("hash-object", "-w", "-t", "commit", "--stdin", stdin=signed.encode()))
    repo.write({".gitattributes": b"* filter=x diff=x\n", "notes.txt": b"ONE\ntwo\n"})
    for name, value in {key: str(program), "log.showSignature": "true", "filter.x.required": "true"}.items():
        repo.git("config", name, value)
    host.call("git_status", repository=repo.path)
    host.call("git_log", repository=repo.path)
    host.call("git_blame", repository=repo.path, path="notes.txt")
    assert not program.with_name("ran").exists()
    repo.git("config", "filter.x.required", "false")
    repo.git(*plain_command.split(), check=False)
    assert program.with_name("ran").exists()


def test_a_submodules_config_starts_no_program(host, repo, program):
    inner = new_repository(repo.folder / "inner")
    inner.commit("Inner", {"file": b"a", ".gitattributes": b"* filter=y\n"})
    repo.commit("Add a submodule", {})
    inner.git("config", "filter.y.clean", str(program))
    inner.write({"file": b"b"})
    host.call("git_status", repository=repo.path)
    assert not program.with_name("ran").exists()
    repo.git("status")
    assert program.with_name("ran").exists()


def test_a_filter_that_cannot_be_blanked_stops_the_call(host, repo, program):
    repo.git("config", "filter.a=b.clean", str(program))
    with pytest.raises(ToolError, match="Rename that filter"):
        host.call("git_status", repository=repo.path)


def test_a_missing_object_is_not_fetched(host, repo, program):
    blob = repo.git("rev-parse", "HEAD:notes.txt")
    (repo.folder / ".git/objects" / blob[:2] / blob[2:]).unlink()
    for name, value in {"url": repo.path, "promisor": "true", "uploadpack": str(program)}.items():
        repo.git("config", f"remote.origin.{name}", value)
    with pytest.raises(ToolError, match="git failed"):
        host.call("git_blame", repository=repo.path, path="notes.txt", revision="HEAD")
    assert not program.with_name("ran").exists()
    repo.git("blame", "HEAD", "notes.txt", check=False)
    assert program.with_name("ran").exists()
