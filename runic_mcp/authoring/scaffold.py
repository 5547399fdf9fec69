"""Makes a new project from the cookiecutter template."""

import os
import re
from pathlib import Path

from cookiecutter.generate import generate_context, generate_files
from cookiecutter.prompt import prompt_for_config

from runic_mcp.errors import RunicError

_IN_WHEEL = Path(__file__).parent / "template"
_IN_CHECKOUT = Path(__file__).parents[2] / "cookiecutter"


def scaffold(name: str, kind: str, parent: Path) -> str:
    """Make the folder `name`, and return the id of its package."""
    template = _IN_WHEEL if _IN_WHEEL.is_dir() else _IN_CHECKOUT
    context = generate_context(str(template / "cookiecutter.json"), extra_context={"name": name, "kind": kind})
    variables = context["cookiecutter"]
    if not re.fullmatch(variables["_name_pattern"], name):
        raise RunicError(f"{name!r} cannot be a package's name. {variables['_name_rule']}")
    if os.path.lexists(parent / name):
        raise RunicError(f"{parent / name} exists already. Choose another name, or move it away.")
    # cookiecutter's main function would also read and write files in the user's home.
    context["cookiecutter"] = prompt_for_config(context, no_input=True)
    generate_files(template, context, parent)
    return str(context["cookiecutter"]["__id"])
