"""Remote servers over Streamable HTTP."""

import datetime
import gzip
import ipaddress
import json

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, RedirectResponse, Response

from tests.support.remote import sites_of_a_test
from tests.support.waiting import eventually

KEY = "made-up-key-for-tests"
both_eras = pytest.mark.parametrize("era", ["modern", "older"])
sites = pytest.fixture(sites_of_a_test)


def mounted(box, site, *words, **options):
    box.run("add", "far", "--url", site.url, *words)
    return box.serve(**options)


def on_calls(response):
    return lambda request, message: response if message.get("method") == "tools/call" else None


@both_eras
def test_calls_progress_and_questions_pass_between_any_two_eras(box, sites, era):
    site = sites(era=era)
    box.run("add", "far", "--url", site.url)
    for modern in (False, True):
        site.requests.clear()
        client = box.serve(modern=modern, capabilities={"elicitation": {}})
        assert "far_echo" in client.tools()
        assert not site.requests
        assert client.text("far_echo", text="héllo") == "héllo"
        client.ask("tools/call", {"name": "far_count", "arguments": {}, "_meta": {"progressToken": "t"}})
        assert [note["progress"] for note in client.noticed("notifications/progress")][-1] == 2
        answer = {"action": "accept", "content": {"name": "Ada"}}
        reply, questions = client.converse({"name": "far_greet", "arguments": {}}, answer)
        assert (reply["result"]["content"][0]["text"], questions[0]["message"]) == ("Hello, Ada", "Who?")
        versions = {request.headers["mcp-protocol-version"] for request, message in site.requests[-2:]}
        assert versions == {"2026-07-28" if era == "modern" else "2025-11-25"}
        assert client.finish() == 0
    assert (site.requests[-1][0].method == "DELETE") == (era == "older")


@both_eras
def test_a_cancellation_is_passed_on_and_keeps_the_session(box, sites, era):
    site = sites(era=era)
    client = mounted(box, site)
    waiting = client.begin("far_wait")
    eventually(lambda: site.events)
    site.requests.clear()
    client.cancel(waiting)
    eventually(lambda: site.events == ["waiting", "cancelled"])
    assert client.text("far_echo", text="on") == "on"
    assert not {"initialize", "server/discover"} & {message.get("method") for _, message in site.requests}


@pytest.mark.parametrize("options", [{"era": "older"}, {"json_response": True}], ids=["events", "json"])
def test_a_response_is_held_to_the_limit_of_the_moment(box, sites, options):
    client = mounted(box, sites(**options))
    assert len(client.text("far_echo", text="x", times=3 * 2**20)) == 3 * 2**20
    box.run("set", "far", "max_output_bytes=65536")
    error = client.error("far_echo", text="x", times=70_000)
    assert error.startswith("Package far failed: its output passed the limit of 64 KiB")
    assert "runic mcp set far max_output_bytes=" in error
    assert client.text("far_count", steps=5, padding=30_000) == "counted"
    box.run("unset", "far", "max_output_bytes")
    assert len(client.text("far_echo", text="x", times=70_000)) == 70_000


def test_each_http_failure_costs_one_call_and_names_its_cause(box, sites):
    site = sites()
    client = mounted(box, site, "--header", f"Authorization: Bearer {KEY}")
    box.run("set", "far", "max_output_bytes=65536")
    packed = gzip.compress(b" " * 2**20)
    failures = [
        (
            PlainTextResponse(f"bad key {KEY}", 401),
            "HTTP 401 Unauthorized (bad key ***)",
            "set far HEADER_AUTHORIZATION",
        ),
        (PlainTextResponse("read only", 403), "HTTP 403 Forbidden (read only)", "permission"),
        (HTMLResponse("<h1>Gone</h1>", 404), "HTTP 404 Not Found.", "Check that the URL"),
        (Response(None, 429, {"Retry-After": "7"}), "HTTP 429", "Try again in 7 s"),
        (JSONResponse({"detail": "disk full"}, 500), "HTTP 500", "disk full"),
        (HTMLResponse("<form>"), "a web page", "sign-in page"),
        (Response(": nothing\n\n", media_type="text/event-stream"), "broke before it answered", "may have done"),
        (Response(packed, 200, {"Content-Encoding": "gzip"}, "application/json"), "limit of 64 KiB", "Ask for less"),
    ]
    for response, *words in failures:
        site.intercept = on_calls(response)
        site.requests.clear()
        error = client.error("far_echo", text="once")
        assert all(word in error for word in words), error
        assert len(site.calls("echo")) == 1
        site.intercept = on_calls(None)
        assert client.text("far_echo", text="on") == "on"


def test_a_servers_own_error_keeps_its_code_under_any_status(box, sites):
    site = sites()
    client = mounted(box, site)
    site.intercept = on_calls(JSONResponse({"jsonrpc": "2.0", "id": 1, "error": {"code": -7, "message": "No."}}, 500))
    assert client.refusal("tools/call", name="far_echo", arguments={}) == {"code": -7, "message": "No."}


def test_a_forgotten_session_costs_one_call_which_is_not_sent_again(box, sites):
    site = sites(era="older")
    client = mounted(box, site)
    assert client.text("far_echo", text="on") == "on"
    site.stop()
    site.start()
    as_typescript = {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": "No valid session ID"}}
    for response in (None, JSONResponse(as_typescript, 400)):
        site.intercept = on_calls(response)
        site.requests.clear()
        assert "has forgotten the session" in client.error("far_echo", text="once")
        assert len(site.calls("echo")) == 1
        site.intercept = on_calls(None)
        assert client.text("far_echo", text="on") == "on"


@both_eras
def test_a_server_that_is_down_stays_listed_and_is_used_again_when_it_is_back(box, sites, era):
    site = sites(era=era)
    client = mounted(box, site)
    waiting = client.begin("far_wait")
    eventually(lambda: site.events)
    site.stop()
    reply = client.reply(waiting)
    assert "error" in reply or reply["result"]["isError"]
    assert f"127.0.0.1:{site.port} refused the connection. Check that" in client.error("far_echo", text="off")
    assert "far_echo" in client.tools()
    site.start()
    eventually(lambda: not client.result("far_echo", text="on")["isError"])
    assert len(site.calls("wait")) == 1


def test_an_answer_that_cannot_be_resumed_does_not_read_as_a_call_that_never_arrived(box, sites):
    site = sites(era="older")
    client = mounted(box, site)
    site.intercept = on_calls(Response("id: 1\ndata: \n\n", media_type="text/event-stream"))
    call = client.begin("far_echo", text="once")
    eventually(lambda: site.calls("echo"))
    site.stop()
    assert "it may have done the work" in client.text_of(call, is_error=True)


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (HTMLResponse("<h1>Welcome</h1>"), "it answered with a web page. Check that the URL"),
        (Response(None, 404), "HTTP 404 Not Found. Check that the URL"),
        (Response(None, 503), "HTTP 503 Service Unavailable. Try again later"),
        (Response(None, 401), "offers no OAuth login. Give it a key with: runic mcp add far --url URL --header"),
        (Response("event: endpoint\ndata: /messages\n\n", media_type="text/event-stream"), "only HTTP+SSE"),
    ],
    ids=["page", "404", "503", "401", "endpoint"],
)
def test_a_url_that_is_no_server_is_not_added(box, sites, response, words):
    site = sites()
    site.intercept = lambda request, message: response
    assert words in box.fails("add", "far", "--url", site.url)
    assert not box.home.config.exists()
    assert not box.home.logins.exists()


def test_a_server_of_the_deprecated_transport_is_named_as_such(box, sites):
    assert "only HTTP+SSE, which is deprecated" in box.fails("add", "far", "--url", sites(sse_only=True).url)


def test_a_url_or_a_header_that_cannot_be_sent_is_refused(box, sites):
    assert "its URL is not valid" in box.fails("add", "far", "--url", "http://127.0.0.1:port/mcp")
    box.run("add", "far", "--url", sites().url, "--header", "X-Key: clé-de-test")
    error = box.fails("set", "far", f"HEADER_X_KEY={KEY}\nmore")
    assert "its header X-Key holds a line break" in error
    assert KEY not in error


def test_tls_is_checked(box, sites):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem, path = serialization.Encoding.PEM, box.root / "server.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + private)
    site = sites(tls={"ssl_certfile": str(path)})
    error = box.fails("add", "far", "--url", site.url)
    assert "is not trusted" in error
    assert "SSL_CERT_FILE" in error
    assert "serves https on that port" in box.fails("add", "far", "--url", sites().url.replace("http:", "https:"))
    box.run("add", "far", "--url", site.url, env={"SSL_CERT_FILE": str(path)})


def test_a_header_goes_only_to_its_own_origin(box, sites):
    site, other = sites(), sites()
    proxy = {"HTTP_PROXY": other.origin, "http_proxy": other.origin, "NO_PROXY": "", "no_proxy": ""}
    client = mounted(box, site, "--header", f"X-Key: {KEY}", env=proxy)
    site.intercept = lambda request, message: None if request.url.query else RedirectResponse(f"{site.url}?moved")
    assert client.text("far_echo", text="followed") == "followed"
    assert {request.headers["x-key"] for request, _ in site.requests} == {KEY}
    site.intercept = on_calls(RedirectResponse(other.url))
    assert f"Redirect to {other.url} not followed" in json.dumps(client.reply(client.begin("far_echo", text="no")))
    box.home.config.write_text(box.home.config.read_text().replace(f'url = "{site.url}"', f'url = "{other.url}"'))
    box.run("enable", "far", status=None)
    assert "HEADER_X_KEY" in box.fails("call", "far_echo", "text=no")
    assert not other.requests


def test_a_secret_goes_over_plain_http_to_another_machine_only_if_the_user_allows_it(box, sites):
    proxy = sites()  # It stands in for the network, so nothing leaves this machine.
    proxy.intercept = lambda request, message: Response(None, 503)
    env = {"HTTP_PROXY": proxy.origin, "http_proxy": proxy.origin, "NO_PROXY": "", "no_proxy": ""}
    url, header = "http://mcp.invalid/mcp", ("--header", f"X-Key: {KEY}")
    for words in ([url, *header], [f"{url}?token={KEY}"], [url.replace("//", f"//me:{KEY}@")]):
        assert "--allow-http" in box.fails("add", "far", "--url", *words, env=env)
    entry = {"url": url, "headers": {"X-Key": KEY}}
    (box.work / "servers.json").write_text(json.dumps({"mcpServers": {"far": entry}}))
    assert "--allow-http" in box.fails("import", "servers.json", env=env)
    assert not proxy.requests
    assert "HTTP 503" in box.fails("add", "far", "--url", url, env=env)
    assert "HTTP 503" in box.fails("add", "far", "--url", url, *header, "--allow-http", env=env)
    assert proxy.requests[-1][0].headers["x-key"] == KEY
