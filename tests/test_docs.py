"""The docs stay true: their code runs, and they name every command, option, hook and public name."""

import inspect
import re
import subprocess
from pathlib import Path

import click
import pytest

import plugins_sdk
from plugins_sdk import hookspecs, testing
from runic_mcp.cli.main import mcp
from runic_mcp.store.config import CHOICE_RULES
from runic_mcp.store.consent import Consent
from tests.support.sandbox import REPOSITORY

DOCS = REPOSITORY / "docs"
BLOCK = re.compile(r"(?:(Append this to )?`([^`\n]+)`:\n\n)?^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    ("page", "outputs"),
    [
        ("writing-packs.md", ['{"message":"Hello, Ada!"}', "1 passed", "denied"]),
        ("writing-folder-packages.md", ['{"freeBytes":']),
    ],
)
def test_a_tutorial_runs_as_written(box, page, outputs):
    environment = box.env | {"PATH": f"{Path(box.runic).parent}:{box.env['PATH']}"}
    printed = ""
    for appending, path, language, code in BLOCK.findall((DOCS / page).read_text()):
        if language == "sh":
            printed += subprocess.check_output(["sh", "-ec", code], cwd=box.work, env=environment, text=True)
        else:
            assert path, f"a {language} block does not say which file it is"
            (box.work / path).parent.mkdir(exist_ok=True)
            with (box.work / path).open("a" if appending else "w") as file:
                file.write(code)
    assert [output for output in outputs if output not in printed] == []


def public(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


def test_the_reference_has_every_hook_and_public_name():
    reference = (DOCS / "sdk.md").read_text()
    hooks = [function for name, function in vars(hookspecs).items() if name.startswith("runic_")]
    with testing.ScratchHost() as host:
        members = {"ctx": plugins_sdk.Context(), "call": plugins_sdk.Call("", {}), "host": host}
        names = [f"{prefix}.{name}" for prefix, thing in members.items() for name in public(thing)]
    names += [*plugins_sdk.__all__, *testing.__all__, *list(inspect.signature(plugins_sdk.tool).parameters)[1:]]
    assert [name for name in names if not re.search(rf"`@?{name}\b", reference)] == []
    signatures = [f"`{hook.__name__}({', '.join(inspect.signature(hook).parameters)})`" for hook in hooks]
    assert re.findall(r"^\| (`runic_\w+\(.*?\)`)", reference, re.MULTILINE) == signatures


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


def test_the_example_config_is_valid_and_complete(box):
    (text,) = [
        code for *_, language, code in BLOCK.findall((DOCS / "configuration.md").read_text()) if language == "toml"
    ]
    box.home.root.mkdir()
    box.home.config.write_text(text)
    assert Consent(box.home).stored["sqlite", "pip:runic-sqlite"].limits["timeout_seconds"] == 120
    assert [key for key in CHOICE_RULES if f"\n{key} = " not in text] == []


def test_links_between_pages_lead_somewhere():
    broken = []
    for page in [REPOSITORY / "README.md", *DOCS.glob("*.md")]:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if path.is_file() else []
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            if not path.exists() or anchor not in ("", *anchors):
                broken.append(f"{page.name}: {target}#{anchor}")
    assert broken == []
