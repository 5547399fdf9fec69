"""docs/sharing.md is true."""

import re
import shutil

from runic_mcp.clients.table import CLIENTS
from runic_mcp.manage.setup_file import PACKAGE_RULES
from runic_mcp.store.config import LIMIT_RULES
from tests.servers.test_import import SERVER
from tests.support.confinement import require_confinement
from tests.test_docs import BLOCK, DOCS, run_as_shown

PAGE = (DOCS / "sharing.md").read_text()


def test_its_commands_print_what_it_shows(box, other):
    require_confinement()
    (box.work / "tickets.py").write_text(SERVER)
    box.run("new", "disk", "--kind", "shell")
    box.run("new", "words", "--kind", "pip")
    box.run("add", "disk")
    box.run("install", "./words")
    box.run("add", "tickets", "--", "python3", "tickets.py", "--token", "made-up")
    box.run("set", "disk", "timeout_seconds=5")
    box.run("set", "words", "WORDS_GREETING=Hi")
    for number, (*_, code) in enumerate(BLOCK.findall(PAGE)):
        if number == 1:
            shutil.copytree(box.work, other.work, dirs_exist_ok=True)
        for step in re.split(r"^\$ ", code, flags=re.MULTILINE)[1:]:
            run_as_shown(other if number else box, *step.split("\n", 1))


def test_it_names_every_key_and_every_projects_file():
    names = [*(PACKAGE_RULES.keys() - LIMIT_RULES.keys()), *(n for c in CLIENTS.values() for n in c.project_files)]
    assert [name for name in names if f"`{name}`" not in PAGE] == []
