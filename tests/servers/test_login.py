"""`login` and `logout`, against a real authorization server."""

import json
import socket
import stat
import subprocess
import sys

import httpx2
import psutil
import pytest
from mcp.shared.auth import OAuthClientInformationFull
from starlette.responses import RedirectResponse, Response

from tests.support.remote import Authority, sites_of_a_test

COMMAND = "runic mcp login far"
sites = pytest.fixture(sites_of_a_test)


@pytest.fixture(autouse=True)
def browser(box):
    """A browser that follows redirects, and notes that it was opened."""
    path = box.root / "browser"
    path.write_text(
        f"#!{sys.executable}\nimport sys, urllib.request as web\nopen(__file__ + '.opened', 'w')\n"
        "web.build_opener(web.ProxyHandler({})).open(sys.argv[1])\n"
    )
    path.chmod(0o755)
    box.env["BROWSER"] = str(path)
    return path.with_suffix(".opened")


@pytest.fixture
def authority(sites):
    return Authority(sites)


@pytest.fixture
def site(box, sites, authority):
    """A server that is added and logged in to."""
    site = sites(authority=authority)
    box.run("add", "far", "--url", site.url)
    box.run("login", "far")
    return site


def tokens_seen(site):
    return {request.headers.get("authorization") for request, _ in site.requests} - {None}


@pytest.mark.parametrize("era", ["modern", "older"])
def test_a_running_server_follows_login_and_logout(box, sites, authority, browser, era):
    site = sites(authority=authority, era=era)
    assert COMMAND in box.run("add", "far", "--url", site.url).stderr
    client = box.serve()
    assert COMMAND in client.error("far_echo", text="no")
    assert COMMAND in box.run("show", "far").stdout
    assert COMMAND in box.run("doctor", status=1).stdout
    assert not browser.exists()
    assert not [link for link in psutil.Process(client.process.pid).net_connections() if link.status == "LISTEN"]

    done = box.run("login", "far")
    assert done.stdout.startswith(f"{authority.site.origin}/authorize?")
    assert "far_echo" in done.stderr
    assert client.text("far_echo", text="in") == "in"
    assert "far_echo" in client.tools()
    assert COMMAND not in box.run("show", "far").stderr
    (file,) = box.home.logins.iterdir()
    assert (stat.S_IMODE(file.stat().st_mode), stat.S_IMODE(file.parent.stat().st_mode)) == (0o600, 0o700)

    assert box.run("logout", "far").stderr == "Logged out of far.\n"
    assert not authority.refresh_tokens
    site.requests.clear()
    assert COMMAND in client.error("far_echo", text="out")
    assert not tokens_seen(site)
    assert "_token" not in "".join(path.read_text() for path in box.home.logins.iterdir())
    assert COMMAND in box.run("show", "far").stderr
    assert "was not logged in" in box.run("logout", "far").stderr


def test_remove_has_the_login_withdrawn(box, site, authority):
    assert authority.refresh_tokens
    assert "Logged out of far." in box.run("remove", "far").stderr
    assert (authority.refresh_tokens, list(box.home.logins.iterdir())) == ({}, [])


def test_the_browser_may_be_on_another_machine(box, sites, authority, browser):
    box.run("add", "far", "--url", sites(authority=authority).url)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    login = box.start("login", "far", "--no-browser", text=True, **pipes)
    ended_at = httpx2.get(login.stdout.readline().strip(), trust_env=False).headers["location"]
    login.stdin.write(f"something else\n{ended_at}\n")
    login.stdin.flush()
    assert login.wait(60) == 0
    assert "not from this login" in login.stderr.read()
    assert not browser.exists()
    assert box.run("call", "far_echo", "text=in").stdout == "in\n"


def test_of_two_hosts_one_refreshes_and_both_go_on(box, site, authority):
    clients = [box.serve(), box.serve()]
    assert [client.text("far_echo", text="a") for client in clients] == ["a", "a"]
    for refreshes in (1, 2):
        authority.access_tokens.clear()
        calls = [(client, client.begin("far_echo", text="b")) for client in clients * 3]
        assert {client.text_of(call) for client, call in calls} == {"b"}
        assert authority.refreshes == refreshes


def test_a_token_past_its_time_is_refreshed_before_it_is_sent(box, site, authority):
    (file,) = box.home.logins.iterdir()
    document = json.loads(file.read_text())
    entry = next(entry for key, entry in document["values"].items() if "/tokens/" in key)
    stored = json.loads(entry[0])
    stored["tokens"] |= {"issued_at": 1, "expires_at": 2}
    entry[0] = json.dumps(stored)
    file.write_text(json.dumps(document))
    site.requests.clear()
    assert box.run("call", "far_echo", "text=a").stdout == "a\n"
    assert authority.refreshes == 1
    assert f"Bearer {stored['tokens']['access_token']}" not in tokens_seen(site)


def test_a_login_that_cannot_be_refreshed_gives_the_command(box, site, authority, browser):
    browser.unlink()
    client = box.serve()
    assert client.text("far_echo", text="a") == "a"
    authority.withdraw()
    assert f"its login has expired or was withdrawn. Run: {COMMAND}" in client.error("far_echo", text="b")
    assert COMMAND in box.run("show", "far").stderr
    assert COMMAND in box.run("doctor", status=1).stdout
    assert not browser.exists()
    box.run("login", "far")
    assert client.text("far_echo", text="c") == "c"


def test_an_authorization_server_that_is_down_costs_no_login(box, site, authority):
    authority.access_tokens.clear()
    authority.site.stop()
    error = box.fails("call", "far_echo", "text=a")
    assert f"{authority.site.origin} failed" in error
    assert "Try again later" in error
    (file,) = box.home.logins.iterdir()
    assert next(iter(authority.refresh_tokens)) in file.read_text()
    assert "were not withdrawn" in box.run("logout", "far").stderr
    assert not file.exists()


def test_the_next_login_asks_for_the_scope_that_a_call_lacked(box, site, authority):
    refusal = Response(None, 403, {"WWW-Authenticate": 'Bearer error="insufficient_scope", scope="write"'})
    site.intercept = lambda request, message: refusal if message.get("method") == "tools/call" else None
    assert f"more access than its login has (write). Run: {COMMAND}" in box.fails("call", "far_echo", "text=a")
    box.run("login", "far")
    assert set(list(authority.access_tokens.values())[-1].scopes) == {"read", "write"}


def test_a_token_goes_only_to_its_own_package_and_origin(box, sites, site, authority):
    other = sites(authority=authority)
    site.requests.clear()
    assert "runic mcp login twin" in box.run("add", "twin", "--url", site.url).stderr
    assert not tokens_seen(site)
    site.intercept = lambda request, message: RedirectResponse(other.url)
    assert "not followed" in box.fails("call", "far_echo", "text=a")
    box.home.config.write_text(box.home.config.read_text().replace(f'url = "{site.url}"', f'url = "{other.url}"'))
    assert COMMAND in box.fails("enable", "far")
    assert other.requests
    assert not tokens_seen(other)
    box.run("remove", "far")
    assert [path.name.partition(".")[0] for path in box.home.logins.iterdir()] == ["twin"]


def test_a_token_is_masked_and_is_in_no_other_file(box, site, authority):
    client = box.serve()
    authority.access_tokens.clear()
    assert client.refusal("tools/call", name="far_complain", arguments={})["message"] == "I do not like Bearer ***"
    (token,) = authority.access_tokens
    site.intercept = lambda request, message: Response(token[:16] + token, media_type="application/json")
    assert token not in json.dumps(client.reply(client.begin("far_echo", text="a")))
    client.finish()
    holders = [path for path in box.home.root.rglob("*") if path.is_file() and token.encode() in path.read_bytes()]
    assert holders == list(box.home.logins.iterdir())


def test_a_client_that_the_user_registered_is_used_and_remembered(box, sites):
    authority = Authority(sites, registers=False)
    box.run("add", "far", "--url", sites(authority=authority).url)
    assert f"{COMMAND} --client-id" in box.fails("login", "far")
    with socket.create_server(("127.0.0.1", 0)) as free:
        uri = f"http://127.0.0.1:{free.getsockname()[1]}/back"
    authority.clients["mine"] = OAuthClientInformationFull(
        client_id="mine",
        client_secret="made-up-secret",
        redirect_uris=[uri],
        scope="read",
        token_endpoint_auth_method="client_secret_post",
    )
    box.run("login", "far", "--client-id", "mine", "--client-secret", "made-up-secret", "--redirect-uri", uri)
    authority.access_tokens.clear()
    assert box.run("call", "far_echo", "text=a").stdout == "a\n"
    assert authority.refreshes == 1
    box.run("login", "far")


def test_a_refusal_keeps_the_login_and_a_damaged_file_is_replaced(box, site, authority):
    authority.agrees = False
    assert f"To try again, run: {COMMAND}" in box.fails("login", "far")
    box.run("call", "far_echo", "text=a")
    authority.agrees = True
    next(box.home.logins.iterdir()).write_text('{"values": 3}')
    assert COMMAND in box.fails("call", "far_echo", "text=a")
    box.run("login", "far")


def test_a_server_that_names_its_metadata_only_at_the_well_known_address_is_added(box, sites, authority):
    site = sites(authority=authority)
    site.intercept = lambda request, message: Response(None, 401) if request.url.path == "/mcp" else None
    assert COMMAND in box.run("add", "far", "--url", site.url).stderr


def test_login_says_where_there_is_nothing_to_log_in_to(box, sites):
    site = sites()
    box.run("add", "open", "--url", site.url)
    box.run("add", "keyed", "--url", site.url, "--header", "Authorization: Bearer made-up-key")
    assert "did not ask for authorization" in box.fails("login", "open")
    assert "in place of a login" in box.fails("login", "keyed")
    assert "added with --url" in box.fails("login", "runic")
