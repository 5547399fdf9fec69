"""Does one check that `Schema.is_quick` could not vouch for, so that the host can put a time limit on it."""

import json
import sys

from runic_mcp.schemas import Schema


def _main() -> None:
    request = json.load(sys.stdin.buffer)
    value, problem = Schema(request["schema"]).check(request["value"], request["repair"])
    print(json.dumps({"problem": problem} | ({} if value is request["value"] else {"value": value})))


if __name__ == "__main__":
    _main()
