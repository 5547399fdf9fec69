import json
import re
import shutil
import tempfile
from contextlib import suppress

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from runic_mcp.catalog import Catalog
from runic_mcp.errors import RunicError
from runic_mcp.manage.switches import add_folder, disable_package, drop_registration, enable_package
from tests.support.sandbox import Sandbox

ids = st.sampled_from(["a", "b"])
places = st.sampled_from(["runic/mcpservers/one", "runic/mcpservers/two", "work/three"])


class Consent(RuleBasedStateMachine):
    """Whatever the user does, only a folder that was approved under its present id can be called."""

    def __init__(self):
        super().__init__()
        self.box = Sandbox(tempfile.mkdtemp())
        self.catalog = Catalog(self.box.home)
        self.approved = {}

    def teardown(self):
        shutil.rmtree(self.box.root)

    @rule(package_id=ids, place=places)
    def write(self, package_id, place):
        shutil.rmtree(self.box.root / place, ignore_errors=True)
        self.box.folder(package_id, at=self.box.root / place)
        self.catalog = Catalog(self.box.home)

    @rule(source=places, destination=places)
    def move(self, source, destination):
        with suppress(OSError):
            (self.box.root / source).rename(self.box.root / destination)

    @rule(place=places)
    def add(self, place):
        with suppress(RunicError):
            package = add_folder(self.catalog, str(self.box.root / place))
            self.approved[package.found.location] = package.id
            self.assert_runs_from(package.id, package.found.location)

    @rule(package_id=ids)
    def enable(self, package_id):
        with suppress(RunicError):
            shown = self.catalog.registry.package(package_id)
            enable_package(self.catalog, package_id)
            self.approved[shown.found.location] = package_id
            self.assert_runs_from(package_id, shown.found.location)

    @rule(package_id=ids)
    def disable(self, package_id):
        with suppress(RunicError):
            disable_package(self.catalog, package_id)
            self.approved = {place: known for place, known in self.approved.items() if known != package_id}

    @rule(package_id=ids)
    def remove(self, package_id):
        with suppress(RunicError):
            package = self.catalog.registry.package(package_id)
            drop_registration(self.catalog, package.found)
            self.approved.pop(package.found.location, None)

    @invariant()
    def nothing_runs_without_consent(self):
        self.catalog.refresh()
        for package, _ in self.catalog.registry.served():
            assert package.found.source == "built-in" or self.approved.get(package.found.location) == package.id

    def assert_runs_from(self, package_id, location):
        self.catalog.refresh()
        assert (package_id, location) in {(p.id, p.found.location) for p, _ in self.catalog.registry.served()}


TestConsent = Consent.TestCase
TestConsent.settings = settings(max_examples=40, stateful_step_count=25)


def test_a_newcomer_neither_takes_an_id_nor_inherits_anything(box):
    script = """echo "{\\"token\\": \\"$TOKEN$GRANTED\\"}" """
    original = box.folder("p", script, at=box.home.packages_folder / "z")
    box.run("enable", "p", "--pass-env", "GRANTED")
    box.run("set", "p", "TOKEN=mine")
    newcomer = box.folder("p", script, at=box.home.packages_folder / "a")
    box.pack("p", "raise SystemExit")
    assert [row[2] for row in box.rows() if row[0] == "invalid" and "is taken by" in row[3]] == [
        str(newcomer),
        "runic-p",
    ]
    assert "is taken by" in box.fails("add", newcomer)

    original.rename(box.work / "away")
    assert "is disabled" in box.fails("call", "p_run")
    box.run("enable", "p")
    assert box.json("call", "p_run", env={"GRANTED": "x"}) == {"token": ""}
    assert "mine" in box.home.config.read_text()


def test_a_folder_swapped_for_a_symlink_gives_its_target_no_consent(box):
    approved = box.folder("p", at=box.work / "p")
    box.run("add", approved)
    shutil.rmtree(approved)
    approved.symlink_to(box.folder("p", at=box.work / "other"))
    assert "now leads to" in box.fails("call", "p_run")
    box.run("remove", approved)
    assert json.loads(box.home.registrations.read_text()) == []


def test_a_process_gets_five_variables_and_its_own_settings(box):
    box.folder("f", "import json, os; print(json.dumps(dict(os.environ)))", shebang=f"#!{box.python}")
    box.pack("p", "def run(): return dict(os.environ)", tools="run")
    env = {"TMPDIR": "/tmp", "LC_ALL": "C.UTF-8", "MY_A": "granted", "P_TOKEN": "no", "F_TOKEN": "no"}
    for_the_index = [name for name in box.env if re.search("CERT|_CA_|_PROXY", name.upper())]
    for package_id, system in {"f": [], "p": for_the_index}.items():
        box.run("enable", package_id, "--pass-env", "MY_*")
        box.run("set", package_id, "MY_A=stored")
        seen = box.json("call", f"{package_id}_run", env=env)
        assert seen.keys() - {"__CF_USER_TEXT_ENCODING", *system} == {
            "HOME",
            "PATH",
            "TMPDIR",
            "LANG",
            "LC_ALL",
            "MY_A",
        }
        assert seen["MY_A"] == "granted"
    box.run("disable", "f")
    box.run("enable", "f")
    assert box.json("call", "f_run", env=env)["MY_A"] == "stored"


def test_disabling_a_folder_that_is_away_holds_when_it_comes_back(box):
    folder = box.folder("p")
    box.run("enable", "p")
    folder.rename(box.work / "away")
    box.run("disable", "p")
    (box.work / "away").rename(folder)
    assert "is disabled" in box.fails("call", "p_run")


def test_packs_and_folders_that_ask_get_the_system_variables_and_no_secret(box):
    dump = {"script": "import json, os; print(json.dumps(dict(os.environ)))", "shebang": f"#!{box.python}"}
    box.folder("plain", **dump)
    box.folder("asks", **dump, systemEnvironment=True)
    box.pack("pack", "def run(): return dict(os.environ)", tools="run")
    system = {
        **dict.fromkeys(["USER", "LOGNAME", "SHELL", "XDG_CONFIG_HOME", "XDG_DATA_DIRS", "SSL_CERT_FILE"], "/some"),
        "TZ": "Asia/Tokyo",
        "LC_TIME": "C",
        "HTTPS_PROXY": "http://proxy.invalid:8080",
        "no_proxy": "a,b:1",
    }
    secret = {
        **dict.fromkeys(["LC_TOKEN", "XDG_SESSION_COOKIE", "SSH_AUTH_SOCK", "AWS_SECRET_ACCESS_KEY"], "x"),
        "HTTP_PROXY": "http://me:p/w#1@proxy.invalid",
        "all_proxy": "me:pw@proxy.invalid:1080",
    }
    for package_id, expected in {"plain": {}, "asks": system, "pack": system}.items():
        box.run("enable", package_id)
        seen = box.json("call", f"{package_id}_run", env=system | secret)
        assert {name: value for name, value in seen.items() if name in system | secret} == expected


def test_a_package_goes_with_its_link_unless_it_was_also_added(box):
    box.run("folder")
    for package_id in ("linked", "added"):
        (box.home.packages_folder / package_id).symlink_to(box.folder(package_id, at=box.work / package_id))
    box.run("enable", "linked")
    box.run("add", box.work / "added")
    client = box.serve()
    assert client.call("linked_run") == client.call("added_run") == {}
    for link in list(box.home.packages_folder.iterdir()):
        link.unlink()
    assert "There is no tool" in client.refusal("tools/call", name="linked_run")["message"]
    assert [row[:3] for row in box.rows()[2:]] == [
        ["added", "enabled", "registered"],
        ["added_run", "enabled", "The added"],
    ]
    box.run("add", box.work / "linked")
    assert client.call("linked_run") == {}
