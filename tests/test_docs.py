"""The docs stay true: their code runs, and they name every command, option, hook and public name."""

import inspect
import json
import pty
import re
import subprocess
from pathlib import Path
from typing import get_args

import click
import pytest

import plugins_sdk
from plugins_sdk import hookspecs, testing
from runic_mcp.cli.main import mcp
from runic_mcp.errors import Outcome
from runic_mcp.process.sandbox import can_confine
from runic_mcp.sources.manifest import MANIFEST_KEYS, TOOL_KEYS
from runic_mcp.store.config import CHOICE_RULES
from runic_mcp.store.consent import Consent
from tests.support.confinement import require_confinement
from tests.support.sandbox import REPOSITORY, copy_code

DOCS = REPOSITORY / "docs"
BLOCK = re.compile(r"(?:(Append this to )?`([^`\n]+)`:\n\n)?^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
ANSWER = re.compile(r"(?:(?<=\[y/N\] )|(?<=\[y/N\]: )).*\n")
# A log line's time and duration, and an example's version.
VARYING = re.compile(r"^[\d-]+T[\d:.]+Z|[\d.]+(?=ms )|(?<= )\d+\.\d+\.\d+\b", re.MULTILINE)
REFERENCE = (DOCS / "sdk.md").read_text()
HOOKS = {name: hook for name, hook in vars(hookspecs).items() if name.startswith("runic_")}


def run_as_shown(box, command, shown):
    """`shown` is the command's whole output, with … for any text, and with the answer to a question."""
    environment = box.env | {"PATH": f"{Path(box.runic).parent}:{box.env['PATH']}"}
    keyboard, terminal = pty.openpty()
    with open(keyboard, "w") as keys, open(terminal) as stdin:
        print(*ANSWER.findall(shown), sep="", end="", file=keys, flush=True)
        streams = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(["sh", "-ec", command], cwd=box.work, env=environment, text=True, **streams)
    expected = VARYING.sub("…", ANSWER.sub("", shown))
    expected = expected.replace("/home/ada/runic-mcp", str(box.work)).replace("/home/ada", str(box.user))
    if can_confine() is not None:
        expected = re.sub("It is confined.*", "It …", expected)
    pattern = ".*".join(map(re.escape, expected.strip().split("…")))
    assert re.fullmatch(pattern, done.stdout.strip(), re.DOTALL), f"$ {command}\n{done.stdout}"
    assert done.returncode == shown.startswith("Error:"), f"$ {command}\n{done.stdout}"


def run_page(box, page, start="# "):
    """Run the page's commands from the heading `start` on, and write its files, in order."""
    for appending, path, language, code in BLOCK.findall((DOCS / page).read_text().partition(start)[2]):
        if language == "sh":
            run_as_shown(box, code, "…")
        elif language == "console":
            for step in re.split(r"^\$ ", code, flags=re.MULTILINE)[1:]:
                run_as_shown(box, *step.split("\n", 1))
        else:
            assert path, f"a {language} block does not say which file it is"
            file = box.user / path.removeprefix("~/") if path.startswith("~/") else box.work / path
            file.parent.mkdir(exist_ok=True)
            with file.open("a" if appending else "w") as stream:
                stream.write(code)


@pytest.mark.parametrize(
    ("page", "picture", "start"),
    [("writing-packs.md", "chart.png", b"\x89PNG"), ("writing-folder-packages.md", "badge.svg", b"<svg")],
)
def test_a_tutorial_runs_as_written(box, page, picture, start):
    run_page(box, page)
    assert (box.work / picture).read_bytes().startswith(start)


def test_the_first_page_runs_as_written(box):
    require_confinement()
    for name in ("git", "sqlite", "policy"):
        copy_code(REPOSITORY / "example_plugins" / name, box.work / "example_plugins" / name)
    run_page(box, "using-tools.md")
    assert [row[0] for row in box.rows()] == ["runic_limits", "runic_health", "policy"]


def test_the_readme_runs_as_written_and_its_set_up_works_in_another_home(box):
    run_page(box, "../README.md", "## Connect")
    other = {"RUNIC_HOME": str(box.root / "other")}
    box.run("sync", "runic.toml", "--yes", env=other)
    assert box.json("call", "notes_find", "word=tea", env=other) == ["shopping.txt"]


def test_the_page_on_importing_runs_as_written(box):
    run_page(box, "importing.md")
    assert list(json.loads((box.user / ".cursor/mcp.json").read_text())["mcpServers"]) == ["runic"]


def public(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


def test_the_reference_has_every_hook_and_public_name():
    with testing.ScratchHost() as host:
        members = {
            "ctx": plugins_sdk.Context(),
            "call": plugins_sdk.Call("", {}),
            "read": plugins_sdk.Read("prompt", "", {}),
            "host": host,
        }
        names = [f"{prefix}.{name}" for prefix, thing in members.items() for name in public(thing)]
    names += [*plugins_sdk.__all__, *testing.__all__]
    assert [name for name in names if not re.search(rf"`@?{name}\b", REFERENCE)] == []
    signatures = [f"`{name}({', '.join(inspect.signature(hook).parameters)})`" for name, hook in HOOKS.items()]
    assert re.findall(r"^\| (`runic_\w+\(.*?\)`)", REFERENCE, re.MULTILINE) == signatures


@pytest.mark.parametrize("marker", ["tool", "resource", "prompt"])
def test_the_reference_has_exactly_the_options_of_each_marker(marker):
    table = REFERENCE.partition(f"| Option of `@{marker}` |")[2].partition("\n\n")[0]
    documented = re.findall(r"\w+", " ".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE)))
    assert set(documented) == inspect.signature(getattr(plugins_sdk, marker)).parameters.keys() - {"function"}


def test_every_hook_is_implemented_by_a_pack_in_the_tests():
    paths = [path for path in (REPOSITORY / "tests").rglob("*.py") if "frozen" not in path.parts]
    implemented = re.findall(r"@hookimpl\s+(?:async )?def (\w+)\(", "".join(path.read_text() for path in paths))
    assert HOOKS.keys() - set(implemented) == set()


def test_every_key_of_a_manifest_is_documented():
    page = (DOCS / "writing-folder-packages.md").read_text()
    assert [key for key in (*MANIFEST_KEYS, *TOOL_KEYS) if f"`{key}`" not in page] == []


def test_the_references_table_of_templates_is_true(box):
    rows = re.findall(r"^\| `(notes://.*?)` \| `(.*?)` \| `(\w+)=(.*?)`", REFERENCE, re.MULTILINE)
    assert len(rows) == 4
    source = "@hookimpl\ndef runic_resources(): return ["
    for number, (template, _, name, _) in enumerate(rows):
        source += f"resource('n{number}{template}', name='n{number}')(lambda {name}, limit=1: [{name}]), "
    box.pack("p", source + "]")
    box.run("enable", "p")
    client = box.serve()
    for number, (_, uri, _, value) in enumerate(rows):
        assert json.loads(client.read(f"n{number}{uri}")[0]["text"]) == [json.loads(value)]


def commands(group, prefix=""):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield prefix + name, command
        if isinstance(command, click.Group):
            yield from commands(command, f"{name} ")


def test_the_cli_reference_has_exactly_the_commands_and_their_options():
    table = (DOCS / "cli.md").read_text().partition("## Output")[0]
    rows = re.findall(r"^\| `([a-z]+(?: [a-z]+)?)\b.*?` \|(.*?)(?<!\\)\|", table, re.MULTILINE)
    documented = {name: set(re.findall(r"--[\w-]+", options)) for name, options in rows}
    actual = {
        name: {flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")}
        for name, command in commands(mcp)
    }
    assert documented == actual
    assert [name for name, command in commands(mcp) if "Example" not in command.help] == []


def test_the_overview_of_commands_has_the_first_line_of_each_ones_help(box):
    summaries = re.findall(r"(?m)^  (\w+) {2,}(.*)", box.run("help").stdout)
    assert summaries == [(name, command.help.partition("\n")[0]) for name, command in commands(mcp) if " " not in name]


def test_the_example_config_is_valid_and_complete(box):
    (text,) = [
        code for *_, language, code in BLOCK.findall((DOCS / "configuration.md").read_text()) if language == "toml"
    ]
    box.home.root.mkdir()
    box.home.config.write_text(text)
    assert Consent(box.home).stored["sqlite", "pip:runic-sqlite"].limits["timeout_seconds"] == 120
    assert [key for key in CHOICE_RULES if f"\n{key} = " not in text] == []


def test_the_outcomes_of_a_logged_call_are_documented():
    section = (DOCS / "cli.md").read_text().partition("## Log lines")[2]
    assert [outcome for outcome in get_args(Outcome) if f"`{outcome}`" not in section] == []


def test_links_between_pages_lead_somewhere():
    broken = []
    for page in [REPOSITORY / "README.md", *DOCS.glob("*.md"), *REPOSITORY.glob("example_plugins/*/README.md")]:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if path.is_file() else []
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            if not path.exists() or anchor not in ("", *anchors):
                broken.append(f"{page.name}: {target}#{anchor}")
    assert broken == []
