"""The installed pack, through the host and through the `runic` command."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from plugins_sdk import ToolError
from plugins_sdk.testing import ScratchHost

PACK = Path(__file__).parents[1]
TOKEN = "eyJhbGciOiJub25lIn0.dXNlcg.sig"
INTERNAL_TOKEN = "internal-0123456789"


@pytest.fixture(scope="module")
def server(start_server):
    return start_server(prefix="/api/trpc", superjson=True, tokens=[TOKEN, INTERNAL_TOKEN], echo=True)


@pytest.fixture(scope="module")
def variables(server):
    return {"RUNEYA_BASE_URL": server.url, "RUNEYA_CONVERSATION_ID": "talk", "RUNEYA_INTERNAL_TOKEN": INTERNAL_TOKEN}


@pytest.fixture(scope="module")
def host(variables):
    with ScratchHost() as host:
        host.add(PACK, variables)
        yield host


def test_the_seven_tools(host):
    tools = {name.removeprefix("runeya_"): tool for name, tool in host.tools().items() if name.startswith("runeya_")}
    on_service = ["serviceId", "agentId", "authToken"]
    assert {
        name: (
            list(tool["inputSchema"]["properties"]),
            *map(tool["annotations"].get, ("readOnlyHint", "destructiveHint")),
        )
        for name, tool in tools.items()
    } == {
        "list_services": (["authToken"], True, None),
        "get_service_status": (on_service, True, None),
        "start_service": (on_service, False, False),
        "stop_service": (on_service, False, True),
        "restart_service": (on_service, False, True),
        "get_logs": (on_service, True, None),
        "ask_user": (["question"], False, False),
    }


def test_an_echoed_token_reaches_no_result_error_or_log(host, service):
    pid = host.call("runeya_start_service", **service, authToken=TOKEN)["pid"]
    logs = host.call("runeya_get_logs", **service, authToken=TOKEN)
    assert f"ready {pid}" in logs["lines"]
    with pytest.raises(ToolError, match=r"Unknown token \*\*\*\n") as refused:
        host.call("runeya_list_services", authToken=TOKEN + "-expired")
    with pytest.raises(ToolError, match="serviceId") as invalid:
        host.call("runeya_stop_service", **service | {"serviceId": "web"}, authToken=TOKEN)
    assert TOKEN not in f"{logs} {refused.value} {invalid.value} {host.log()}"


def test_a_waiting_question_holds_up_no_other_tool(host, server, service):
    assert host.call("runeya_list_services", authToken=TOKEN)
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(host.call, "runeya_ask_user", question='Deploy "é"?')
        assert server.command("question") == {"conversationId": "talk", "question": 'Deploy "é"?'}
        try:
            assert server.requests()[-1]["headers"]["authorization"] == f"Bearer {INTERNAL_TOKEN}"
            assert "pid" in host.call("runeya_get_service_status", **service, authToken=TOKEN)
            assert not asking.done()
        finally:
            server.command("reply", text=f"Yes, with {INTERNAL_TOKEN}")
        assert asking.result() == {"answer": "Yes, with ***"}


def test_a_clients_env_block_works_once_it_is_granted(variables, closed_url, service, tmp_path):
    def runic(*words, status=0):
        command = [Path(sys.executable).with_name("runic"), "mcp", *words]
        environment = os.environ | variables | {"RUNIC_HOME": str(tmp_path)}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done

    runic("install", PACK)
    # Without this, the call below would go to the default address.
    runic("set", "runeya", f"RUNEYA_BASE_URL={closed_url}")
    notice = "not passed to runeya: RUNEYA_BASE_URL, RUNEYA_CONVERSATION_ID, RUNEYA_INTERNAL_TOKEN"
    for done in runic("enable", "runeya"), runic("show", "runeya"), runic("call", "runeya_list_services", status=1):
        assert notice in done.stdout + done.stderr

    assert "not passed" not in runic("enable", "runeya", "--pass-env", "RUNEYA_*").stderr
    services = json.loads(runic("call", "runeya_list_services", f"authToken={TOKEN}").stdout)
    assert services[0]["id"] == service["serviceId"]
    assert "340 s" in runic("show", "runeya_ask_user").stdout
