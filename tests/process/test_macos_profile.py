"""The profile that `sandbox-exec` is given. These tests read it, on any system, and do not run it."""

import re

import pytest

from runic_mcp.process.rights import Rights, areas_of
from runic_mcp.process.sandbox_macos import Confinement


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return str(tmp_path)


def rules_for(rights):
    """Its lines, with the parameters filled in."""
    _, _, profile, *definitions = Confinement(areas_of(rights), rights.network).argv
    values = dict(definition.removeprefix("-D").split("=", 1) for definition in definitions)
    assert profile.count("(") == profile.count(")")
    return re.sub(r'\(param "(\w+)"\)', lambda match: values[match[1]], profile).splitlines()


def test_files_and_the_network_are_denied_before_anything_is_allowed(home):
    rules = rules_for(Rights())
    assert rules[2].startswith("(deny file-read-data file-write* network* signal ")
    assert not [rule for rule in rules[3:] if "network" in rule or home in rule]


def test_the_network_opens_no_socket_but_the_resolvers(home):
    assert [rule for rule in rules_for(Rights(network=True))[3:] if "network" in rule] == [
        '(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))',
        '(allow network-bind network-inbound (local ip "*:*"))',
    ]


def test_a_grant_leaves_out_secrets_and_the_hosts_code(home):
    data = f"{home}/runic/data"
    rights = Rights(write=(home,), own_write=(data,), hidden=(f"{home}/runic",), read_only=(f"{home}/src/host",))
    secrets = (
        f"(require-not (subpath {home}/runic)) (require-not (prefix {home}/.)) (require-not (subpath {home}/Library))"
    )
    assert rules_for(rights)[-3:] == [
        f"(allow file-read-data file-write* network* (require-all (subpath {data})))",
        f"(allow file-read-data (require-all (subpath {home}) {secrets}))",
        f"(allow file-read-data file-write* (require-all (subpath {home}) {secrets}"
        f" (require-not (subpath {home}/src/host)) (require-not (literal {home})) (require-not (literal {home}/src))))",
    ]


def test_a_path_is_never_part_of_the_profile(home):
    path = f'{home}/a") (allow default) ;=\n'
    argv = Confinement(areas_of(Rights(read=(path,))), False).argv
    assert home not in argv[2]
    assert argv[-1].split("=", 1)[1] == path
