import hashlib
import os
import shutil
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


def new_repository(folder, *options):
    folder.mkdir()
    repository = Repository(folder)
    repository.git("init", "--initial-branch=main", *options)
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


def files(host, repo, **arguments):
    return host.call("git_status", repository=repo.path, **arguments)["files"]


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


def test_the_ignore_file_under_xdg_config_home_is_honoured(repo, tmp_path, monkeypatch):
    (tmp_path / "config/git").mkdir(parents=True)
    (tmp_path / "config/git/ignore").write_text("*.swp\n")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    repo.write({"notes.swp": b"", "fresh": b""})
    with ScratchHost() as host:
        host.add(Path(__file__).parents[1])
        assert files(host, repo) == [{"path": "fresh", "unstaged": "untracked"}]


def commit_through_filter(repo, name, command, contents):
    """Each file is older than the index, so git trusts the size and date that it has recorded."""
    repo.git("config", f"filter.{name}.clean", command)
    repo.write({".gitattributes": f"*.bin filter={name}\n".encode(), **contents})
    for path in contents:
        os.utime(repo.folder / path, (1e9, 1e9))
    repo.commit("Filtered", {})


@pytest.fixture
def lfs_clean(tmp_path):
    """Git LFS where it is installed, and otherwise a filter that writes the pointers of its specification."""
    script = tmp_path / "clean.py"
    script.write_text(
        "import hashlib, sys\n"
        "data = sys.stdin.buffer.read()\n"
        "print('version https://git-lfs.github.com/spec/v1')\n"
        "print(f'oid sha256:{hashlib.sha256(data).hexdigest()}\\nsize {len(data)}')\n"
    )
    return "git-lfs clean -- %f" if shutil.which("git-lfs") else f"'{sys.executable}' -S '{script}'"


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_an_lfs_file_is_modified_only_if_it_changed(host, tmp_path, lfs_clean, object_format):
    repo = new_repository(tmp_path / "large", f"--object-format={object_format}")
    names = ["edited.bin", "executable.bin", "grown.bin", "moved.bin", "touched é.bin"]
    commit_through_filter(repo, "lfs", lfs_clean, {name: name.encode() for name in names})
    repo.git("mv", "moved.bin", "new.bin")
    repo.write({"edited.bin": b"EDITED.BIN", "grown.bin": b"much longer now"})
    (repo.folder / "executable.bin").chmod(0o755)
    for path in repo.folder.glob("*.bin"):
        path.touch()
    assert files(host, repo) == [
        *({"path": name, "unstaged": "modified"} for name in names[:3]),
        {"path": "new.bin", "staged": "renamed", "from": "moved.bin"},
    ]
    blame = host.call("git_blame", repository=repo.path, path="touched é.bin")
    assert blame["lines"][1]["text"] == f"oid sha256:{hashlib.sha256(names[-1].encode()).hexdigest()}"
    assert ([commit["subject"] for commit in blame["commits"].values()], blame["filter"]) == (["Filtered"], "lfs")


def test_what_only_a_filter_could_tell_is_not_guessed(host, repo):
    commit_through_filter(repo, "upper", "tr a-z A-Z", dict.fromkeys(["grown.bin", "same.bin", "touched.bin"], b"text"))
    repo.write({"grown.bin": b"more text", "touched.bin": b"text"})
    assert files(host, repo) == [
        {"path": "grown.bin", "unstaged": "modified"},
        {"path": "touched.bin", "unstaged": "possibly modified", "filter": "upper"},
    ]


@pytest.fixture
def inner(repo):
    inner = new_repository(repo.folder / "inner")
    new_repository(inner.folder / "innermost").commit("Innermost", {"file": b"a"})
    inner.commit("Inner", {"file": b"a"})
    repo.commit("Add a submodule", {".gitmodules": b'[submodule "library"]\npath = inner\n'})
    return inner


@pytest.mark.parametrize(
    ("edited", "setting", "is_shown"),
    [
        ("file", None, True),
        ("untracked", None, True),
        ("innermost/file", None, True),
        ("file", "submodule.library.ignore=untracked", True),
        ("untracked", "submodule.library.ignore=untracked", False),
        ("file", "submodule.library.ignore=dirty", False),
        ("file", "diff.ignoreSubmodules=all", False),
    ],
)
def test_edits_inside_a_submodule_show_as_they_do_in_git(host, repo, inner, edited, setting, is_shown):
    assert files(host, repo) == []
    if setting:
        repo.git("config", *setting.split("="))
    inner.write({edited: b"b"})
    assert files(host, repo) == [{"path": "inner", "unstaged": "modified"}] * is_shown
    assert repo.git("status", "--porcelain") == "M inner" * is_shown
    assert files(host, repo, path="src") == []


def test_a_conflict_in_gitmodules_hides_no_edit(host, repo, inner):
    repo.git("branch", "other")
    for branch in ("other", "main"):
        repo.git("switch", branch)
        repo.commit(branch, {".gitmodules": f'[submodule "{branch}"]\npath = inner\n'.encode()})
    repo.git("merge", "other", check=False)
    inner.write({"file": b"b"})
    assert files(host, repo) == [
        {"path": ".gitmodules", "unstaged": "conflicted"},
        {"path": "inner", "unstaged": "modified"},
    ]


def test_a_submodule_with_a_touched_lfs_file_or_no_checkout_is_unchanged(host, repo, inner, lfs_clean):
    commit_through_filter(inner, "lfs", lfs_clean, {"large.bin": b"content"})
    repo.commit("Update the submodule", {})
    (inner.folder / "large.bin").touch()
    assert files(host, repo) == []
    shutil.rmtree(inner.folder)
    inner.folder.mkdir()
    assert files(host, repo) == []


@pytest.mark.parametrize("tool", ["git_status", "git_log", "git_blame"])
def test_a_path_inside_a_submodule_names_the_repository_to_ask(host, repo, inner, tool):
    with pytest.raises(ToolError, match=r"inside a submodule\. Give .*/inner as the repository"):
        host.call(tool, repository=repo.path, path="inner/file")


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


def test_a_repository_in_a_hidden_folder_names_its_grant(host):
    if not host.is_confined("git"):
        pytest.skip("this machine cannot confine")
    hidden = new_repository(Path.home() / ".dotfiles")
    with pytest.raises(ToolError, match=r"runic mcp sandbox git --read \S+/\.dotfiles$"):
        files(host, hidden)
    host.grant("git", read=[hidden.folder])
    assert files(host, hidden) == []
