"""Keeps a package's secret settings out of errors and logs."""

import json
import re
from urllib.parse import quote

from runic_mcp.model import Package

MASK = "***"

# Masking a shorter value that nobody called secret, such as "1" or "true", would garble the text around it.
_SHORTEST_UNDECLARED = 8


def is_secret(package: Package, name: str) -> bool:
    """A setting is secret unless the package declares it, and not as a secret."""
    return all(setting.secret for setting in package.description.settings if setting.name == name)


class Secrets:
    def __init__(self, package: Package) -> None:
        declared = {setting.name for setting in package.description.settings}
        spellings = {
            spelling
            for name, value in package.settings.items()
            if value and is_secret(package, name) and (name in declared or len(value) >= _SHORTEST_UNDECLARED)
            for spelling in _spellings(value)
        }
        self.longest = max(map(len, spellings), default=0)
        self._pattern = re.compile("|".join(map(re.escape, sorted(spellings, key=len, reverse=True))))

    def mask(self, text: str) -> str:
        return self._pattern.sub(MASK, text) if self.longest else text


def _spellings(value: str) -> list[str]:
    """The forms in which a value turns up in messages. Logs are masked by line, so each of its lines counts too."""
    lines = [line.strip() for line in value.splitlines() if len(line.strip()) >= _SHORTEST_UNDECLARED]
    return [value, repr(value)[1:-1], json.dumps(value)[1:-1], quote(value, safe="", errors="replace"), *lines]
