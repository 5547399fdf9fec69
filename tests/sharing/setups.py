"""Set-up files, and the packages that they name."""

import json
import shutil
from textwrap import dedent

import tomli_w

from tests.support.installing import make_wheel
from tests.support.sandbox import PACK_PRELUDE, REPOSITORY

GUARD = """
@hookimpl
def runic_before_call(call):
    if call.arguments.get("text") == "forbidden":
        raise ToolError("the guard says no")
"""


def write_setup(box, at="runic.toml", **packages):
    path = box.work / at
    path.write_text(tomli_w.dumps({"version": 1, "packages": packages}))
    return path


def sync(box, *options, **more):
    """All that it printed."""
    done = box.run("sync", "runic.toml", *(options or ["--yes"]), **more)
    return done.stdout + done.stderr


def folder(box, package_id, script="echo '\"ran\"'", **manifest):
    """A folder package in the project, and its table."""
    box.folder(package_id, script, at=box.work / package_id, **manifest)
    return {"folder": f"./{package_id}"}


def module(box, package_id, source):
    table = folder(box, package_id, module="code.py")
    own = "\ndef run(): return 'module'\n\n@hookimpl\ndef runic_tools(): return [run]\n"
    (box.work / package_id / "code.py").write_text(PACK_PRELUDE + dedent(source) + own)
    return table


def pack(box, package_id, version="1", source=""):
    """A wheel in the project, whose tool `run` returns its version."""
    own = f"\ndef run(): return {version}\n\n@hookimpl\ndef runic_tools(): return [run]\n"
    name, code = f"runic_test_{package_id}", PACK_PRELUDE + dedent(source) + own
    wheel = make_wheel(box.work / "wheels", name, version, code, entry_point=package_id)
    return {"pack": name.replace("_", "-"), "source": f"./wheels/{wheel.name}", "version": version}


def server(box, *arguments):
    """The scripted server, in the project."""
    shutil.copy(REPOSITORY / "tests/servers/scripted_server.py", box.work / "server.py")
    (box.work / "script.json").write_text(json.dumps({}))
    return {"command": [box.python, "-IS", "server.py", "script.json", *arguments]}


def served(box, *options):
    client = box.serve(*options)
    names = {name for name in client.tools() if not name.startswith("runic_") or name == "runic_setup_needed"}
    client.finish()
    return names


def state(box):
    """What decides which packages there are, and how they run."""
    files = [path for path in (box.home.config, box.home.registrations) if path.exists()]
    links = [path for path in box.home.packs.glob("*") if path.is_symlink()]
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files} | {p: p.readlink() for p in links}
