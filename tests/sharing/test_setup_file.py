"""The set-up file, as `export` writes it and as people save it."""

import random
import re
import tomllib
from dataclasses import replace

import pytest

from runic_mcp.catalog import Catalog
from runic_mcp.errors import RunicError
from runic_mcp.manage.export import export_setup
from runic_mcp.manage.plan import plan_setup
from runic_mcp.manage.servers import command_mount, url_mount
from runic_mcp.manage.setup_file import read_setup
from runic_mcp.model import Choices, Permissions, Sandbox
from runic_mcp.sources.servers import filled_in, found_server
from runic_mcp.store.home import Home

PLAIN = 'version = 1\n\n[packages.db]\ncommand = ["db", "Zoë"]\nsettings = { MODE = "fast", SIZE = 3, ON = true }\n'
PIECES = [
    *"a\"'\\ #=[],.~$\n\t\r\x1b\x85\u202e\u2028é😀",
    "${",
    "$${",
    "${HOME}",
    "${PROJECT}",
    "${}",
    "./",
    "../",
    "x/y",
]


@pytest.fixture(autouse=True)
def user(box, monkeypatch):
    monkeypatch.setenv("HOME", str(box.user))
    monkeypatch.chdir(box.work)


def read(box, text, **options):
    (box.work / "runic.toml").write_text(text, **options)
    return read_setup(box.home, box.work / "runic.toml")


@pytest.mark.parametrize(
    ("command", "runs_in_project"),
    [('"python", "-m", "db"', True), ('"npm", "start"', True), ('"sh", "db.py"', True), ('"npx", "-y", "db"', False)],
)
def test_a_command_that_needs_the_project_runs_there(box, command, runs_in_project):
    for name in ("db.py", "package.json"):
        (box.work / name).touch()
    [wanted] = read(box, PLAIN.replace('"db", "Zoë"', command))
    assert wanted.server.cwd == (str(box.work) if runs_in_project else None)


def test_a_bom_crlf_and_comments_change_nothing(box):
    (expected,) = read(box, PLAIN)
    assert expected.choices.settings == {"MODE": "fast", "SIZE": "3", "ON": "true"}
    assert read(box, "# ours\n" + PLAIN.replace("\n", " # why\n"), encoding="utf-8-sig", newline="\r\n") == [expected]
    with pytest.raises(RunicError, match="Save it as UTF-8"):
        read(box, PLAIN, encoding="utf-16")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("settings", "setings", "packages.db.setings is not a known key. Did you mean settings"),
        ("command", "comand", "Did you mean command"),
        ("[packages", "[package", "Did you mean packages"),
        ("version = 1", "version = 2\nfuture = 1", "from a newer runic-mcp. Upgrade"),
        ("version = 1", "", "version is missing"),
        ('["db", "Zoë"]', '"db"', "must be an array of strings"),
        ('"Zoë"]', '"Zoë"', "not valid TOML.*line"),
        ("settings", 'url = "http://localhost"\nsettings', "exactly one of"),
        ("settings", "granted.network = true\nsettings", 'Add sandbox = "on"'),
        ("settings", 'sandbox = "on"\ngranted.netwrok = true\nsettings', "only keys are read, write and network"),
        ("settings", "timeout_seconds = 0\nsettings", "seconds above 0"),
        ("settings", "timeout_seconds = nan\nsettings", "seconds above 0"),
        ("settings", 'cwd = "~kim/db"\nsettings', "Start it with ~/"),
        ("packages.db", 'packages."My DB"', "an id is"),
        ('command = ["db", "Zoë"]', 'pack = "Runic_MCP"\nsource = "runic-mcp"', "the host itself"),
        ('command = ["db", "Zoë"]', 'pack = "db"\nsource = "packs/db"', "starts with ./"),
    ],
)
def test_a_mistake_is_named_with_its_fix(box, old, new, message):
    with pytest.raises(RunicError, match=message):
        read(box, PLAIN.replace(old, new))


def fill(box, chance, is_pasted):
    """Store random packages, and return the secrets among their values. One may be pasted in a command."""

    def text():
        words = [*chance.choices(PIECES, k=chance.randint(1, 4)), chance.choice(["", f" {box.user}/u", f" {box.work}"])]
        return chance.choice(["".join(words), f"{box.work}/{words[0]}", f"--at={box.user}/a"])

    secrets = [f"made-up-{chance.getrandbits(32)}" for _ in range(7)]
    folder = box.folder("f", at=box.work / "f", settings=[{"name": "PLAIN"}, {"name": "HIDDEN", "secret": True}])
    words = ["run", text(), text(), "--api-key", secrets[0], f"pg://me:{secrets[1]}@db"]
    words += [f"--also={secrets[2]}"] * is_pasted
    mounts = {
        "s": command_mount(words, {"ANY": secrets[3]}, chance.choice([None, str(box.user / "in")])),
        "r": url_mount(f"https://{secrets[6]}@localhost/mcp?token={secrets[4]}", {"X-Any": secrets[5]}),
    }
    granted = Permissions((str(box.user / "a $b"),), (str(box.work),), chance.random() < 0.5)
    with Catalog(box.home).editing() as consent:
        for key in "fsr":
            choices = Choices(
                enabled=chance.random() < 0.8,
                hidden_tools=(text(),),
                limits=chance.choice([{}, {"timeout_seconds": 0.5, "max_output_bytes": 9}]),
                pinned=chance.choice([None, {f"tool {text()}": "0f"}]),
                sandbox=Sandbox() if key == "r" else chance.choice([Sandbox("off"), Sandbox("on", granted=granted)]),
                settings=mounts[key].settings if key in mounts else {"PLAIN": text(), "HIDDEN": secrets[2]},
            )
            table = mounts[key].server.as_table() if key in mounts else None
            origin = found_server(key, table).origin if table else str(folder)
            consent.store((key, origin), choices, table, by_path=True)
    return secrets


@pytest.mark.parametrize("seed", range(4))
def test_what_is_exported_reads_back_the_same_at_another_path_without_its_secrets(box, other, monkeypatch, seed):
    chance = random.Random(seed)

    def moved(text):
        return text.replace(str(box.root), str(other.root))

    for number in range(15):
        box.home = Home(box.root / f"home{number}")
        monkeypatch.setenv("HOME", str(box.user))
        secrets = fill(box, chance, is_pasted := number % 3 == 0)
        catalog = Catalog(box.home)
        text, _ = export_setup(catalog, box.work)
        assert [secret for secret in secrets if secret in text] == []
        assert text.replace("\n", "").replace("\t", "").isprintable()
        steps = plan_setup(catalog, read(box, text))
        assert [step.id for step in steps if step.problem or step.changes] == ["s"] * is_pasted
        monkeypatch.setenv("HOME", str(other.user))
        setup = read(other, text)
        assert [wanted.id for wanted in setup] == ["f", "r", "s"]
        for wanted in setup:
            package = catalog.registry.by_id[wanted.id]
            own = package.choices
            settings = {name: moved(value) for name, value in own.settings.items() if name == "PLAIN"}
            sandbox = own.sandbox._replace(granted=own.sandbox.granted.mapped(moved))
            assert wanted.choices == replace(own, settings=settings, sandbox=sandbox)
            assert own.settings.keys() - settings.keys() <= {*wanted.secrets}
        stored = catalog.registry.by_id["s"].program.command
        assert [filled_in(word, {}) for word in setup[2].server.command[:3]] == [
            moved(filled_in(word, {})) for word in stored[:3]
        ]


def test_a_server_whose_setting_would_be_read_as_a_folder_is_left_out(box):
    with Catalog(box.home).editing() as consent:
        consent.store(("s", "server:command"), Choices(enabled=True), {"command": ["a", "${PROJECT}"]})
    text, (note,) = export_setup(Catalog(box.home), box.work)
    assert (tomllib.loads(text)["packages"], "a setting called PROJECT" in note) == ({}, True)


@pytest.mark.parametrize(
    "words",
    [
        ["host=db user=me password=«x1»  port=1"],
        ["host=db password='«two words»'"],
        ["Server=x; User Id=me; Password=«two words»; Port=1"],
        ["UID=me;PWD=«{a;b=c}»;"],
        ["--password=«abc;def»"],
        ["mysql://me:«a/b#c»@db/shop"],
        ["me:«x1»@tcp(db:3306)/shop"],
        ["--user", "me:«x1»"],
        ["--user", "1000:1000", "https://host:8080/a@b", "mode=fast keys=2"],
    ],
    ids=lambda words: words[0],
)
def test_a_password_in_a_command_becomes_a_setting_whole(words):
    mount = command_mount(["run", *(re.sub("[«»]", "", word) for word in words)], {})
    assert list(mount.server.command[1:]) == [re.sub("«.*»", "${PASSWORD}", word) for word in words]
    assert list(mount.settings.values()) == re.findall("«(.*)»", "".join(words))
