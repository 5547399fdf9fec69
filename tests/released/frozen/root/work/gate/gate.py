#!/usr/bin/env python3

import json

from plugins_sdk import ToolError, hookimpl, run


def rules() -> list[str]:
    """List the rules."""
    return ["deny payroll", "mask swordfish"]


@hookimpl
def runic_tools():
    return [rules]


@hookimpl
def runic_before_call(call):
    if call.arguments.get("word") == "payroll":
        raise ToolError("The payroll is private.")


@hookimpl
def runic_after_call(call, result):
    if "swordfish" in json.dumps(result):
        return json.loads(json.dumps(result).replace("swordfish", "***"))


if __name__ == "__main__":
    run()
