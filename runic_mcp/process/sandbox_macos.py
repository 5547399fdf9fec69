"""Confines a process on macOS, with `sandbox-exec`. In a profile, the last rule that matches decides."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from runic_mcp.process.rights import Area

_SANDBOX_EXEC = "/usr/bin/sandbox-exec"
_BASE = """\
(version 1)
(allow default)
(deny file-read-data file-write* network* signal process-info* mach-priv-task-port)
(allow signal process-info* mach-priv-task-port (target same-sandbox))
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(deny appleevent-send lsopen job-creation user-preference-write)
(deny mach-lookup (global-name "com.apple.coreservices.launchservicesd") (global-name "com.apple.pasteboard.1"))
(allow file-read-data (literal "/") (literal "/dev/dtracehelper") (subpath "/dev/fd"))
(allow file-write* (literal "/dev/dtracehelper") (subpath "/dev/fd"))"""
_NETWORK = """\
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip "*:*"))"""
_NO_NETWORK = '(deny mach-lookup (global-name "com.apple.dnssd.service") (global-name "com.apple.nsurlsessiond"))'


def can_confine() -> str | None:
    return None if os.access(_SANDBOX_EXEC, os.X_OK) else f"{_SANDBOX_EXEC} is missing"


def unenforced() -> list[str]:
    return [
        "A confined package can see the size and times of any file whose path it knows.",
        "It can use most of the system's services, such as the keychain, and other programs' shared memory.",
    ]


class Confinement:
    listed: Sequence[str] = ()

    def __init__(self, areas: Sequence[Area], network: bool) -> None:
        parameters: dict[str, str] = {}

        def match(kind: str, path: str) -> str:
            """A path goes in as a parameter, so that it is never read as a rule."""
            return f'({kind} (param "{parameters.setdefault(path, f"P{len(parameters)}")}"))'

        rules = [_BASE, _NETWORK if network else _NO_NETWORK]
        for area in areas:
            closed = [match("prefix" if path.endswith("/.") else "subpath", path) for path in area.closed]
            if area.writable:  # Renaming a folder above a closed path would open that path.
                above = {str(parent) for path in area.closed for parent in PurePath(f"{path}_").parents}
                closed += [match("literal", path) for path in sorted(above) if area.holds(path)]
            filters = " ".join([match("subpath", area.path), *(f"(require-not {test})" for test in closed)])
            operations = "file-read-data" + " file-write*" * area.writable + " network*" * area.sockets
            rules.append(f"(allow {operations} (require-all {filters}))")
        self.argv = [_SANDBOX_EXEC, "-p", "\n".join(rules), *(f"-D{name}={path}" for path, name in parameters.items())]

    def start(self, argv: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
        return subprocess.Popen([*self.argv, "--", *argv], **options)

    @staticmethod
    def can_write(area: Area, path: str) -> bool:
        return area.writable
