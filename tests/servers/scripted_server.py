"""An MCP server of either era that does what a JSON file says, valid or not. It reads the file anew for each request.

It is written without the SDK, so it starts at once. Its starts and all that it receives go to a file beside the script.
"""

import itertools
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

SCRIPT = Path(sys.argv[1])
META = "io.modelcontextprotocol/"
FORM = {"type": "object", "properties": {"word": {"type": "string"}}}
LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
OWN_TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("echo", "do")]
ABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
}

calls, question_ids, writing = itertools.count(1), itertools.count(1), threading.Lock()
answers, cancelled, listening = {}, set(), []


def script():
    return json.loads(SCRIPT.read_text())


def record(entry):
    with SCRIPT.with_suffix(".received").open("a") as file:
        file.write(json.dumps(entry) + "\n")


def write(text):
    with writing:
        sys.stdout.write(text)
        sys.stdout.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")


def wait_for(gate, request_id=None):
    while gate and not os.path.exists(gate) and request_id not in cancelled:
        time.sleep(0.01)


def text(value):
    return {"content": [{"type": "text", "text": json.dumps(value)}]}


def ask(params, method, question):
    """The answer, or None where a 2026-07-28 client has yet to give it."""
    if IS_MODERN:
        return params.get("inputResponses", {}).get("q")
    answers[question_id := f"q{next(question_ids)}"] = queue.Queue()
    send(id=question_id, method=method, params=question)
    answer = answers[question_id].get()
    return answer.get("result") or answer["error"]


def do(request_id, params):
    """Each argument is a step, and they are taken in this order."""
    steps = params["arguments"]
    wait_for(steps.get("after"), request_id)
    print(steps.get("stderr", ""), file=sys.stderr, flush=True)
    write(steps.get("stdout", "").replace("ID", json.dumps(request_id)))
    if "exit" in steps:
        os._exit(steps["exit"])
    for done in steps.get("progress", ()):
        report = {"progressToken": params["_meta"]["progressToken"], "progress": done, "total": 9, "message": "on"}
        send(method="notifications/progress", params=report)
    for method, details in steps.get("notify", {}).items():
        stamp = {"_meta": {f"{META}subscriptionId": listening[-1]}} if listening and "message" not in method else {}
        send(
            method=f"notifications/{method}",
            **({} if details is None and not stamp else {"params": stamp | (details or {})}),
        )
    if "ask" in steps:
        method = steps.get("method", "elicitation/create")
        question = steps["ask"] if "method" in steps else {"message": steps["ask"], "requestedSchema": FORM}
        if (answer := ask(params, method, question)) is None:
            asked = {"q": {"method": method, "params": question}}
            return {"result": {"resultType": "input_required", "inputRequests": asked, "requestState": "own"}}
        return {"result": text(answer)}
    return steps.get("reply", {"result": text("done")})


def page_of(key, cursor):
    plan, start = script(), int(cursor or 0)
    items = (OWN_TOOLS if key == "tools" else []) + plan.get(key, [])
    end = start + plan.get("page", len(items))
    following = {"same": "1", "new": str(start + 1)}.get(plan.get("endless", {}).get(key))
    following = following or (end < len(items) and str(end))
    return {key: items[start:end], "ttlMs": 0, "cacheScope": "private"} | (
        {"nextCursor": following} if following else {}
    )


def reply_to(request_id, method, params):
    plan, info = script(), {"name": "scripted", "version": "1"}
    hello = {"capabilities": plan.get("abilities", ABILITIES), "instructions": plan.get("instructions", "")}
    if method in plan.get("replies", {}):
        return plan["replies"][method]
    if method == "server/discover" and IS_MODERN:
        cache = {"ttlMs": 0, "cacheScope": "private"}
        return {"result": hello | cache | {"supportedVersions": ["2026-07-28"], "_meta": {f"{META}serverInfo": info}}}
    if method == "server/discover" and plan.get("exits_on_probe"):
        os._exit(1)
    if method == "initialize" and IS_MODERN:
        versions = {"supported": ["2026-07-28"], "requested": params["protocolVersion"]}
        return {"error": {"code": -32022, "message": "Unsupported protocol version", "data": versions}}
    if method == "initialize":
        return {"result": hello | {"protocolVersion": "2025-11-25", "serverInfo": info}}
    if method == "subscriptions/listen":
        listening.append(request_id)
        accepted = {"notifications": params["notifications"], "_meta": {f"{META}subscriptionId": request_id}}
        return send(method="notifications/subscriptions/acknowledged", params=accepted)
    if method in LISTS:
        return {"result": page_of(LISTS[method], params.get("cursor"))}
    if method == "tools/call" and "task" in params:
        moment = "2027-01-01T00:00:00Z"
        task = {"taskId": "t", "status": "working", "createdAt": moment, "lastUpdatedAt": moment, "ttl": None}
        return {"result": {"task": task}}
    if method == "tools/call" and params["name"] == "do":
        return do(request_id, params)
    if method in ("tools/call", "tasks/result"):
        facts = {"pid": os.getpid(), "calls": next(calls), "cwd": os.getcwd(), "argv": sys.argv[2:]}
        return {"result": text(params | facts | {"env": dict(os.environ)})}
    if method == "resources/read":
        contents = [{"uri": params["uri"], "text": SCRIPT.stem}]
        return {"result": {"contents": contents, "ttlMs": 0, "cacheScope": "private"}}
    if method == "prompts/get":
        return {"result": {"messages": [{"role": "user", "content": text(params)["content"][0]}]}}
    if method == "completion/complete":
        return {"result": {"completion": {"values": [json.dumps(params["ref"])], "total": 7, "hasMore": True}}}
    if method in ("resources/subscribe", "resources/unsubscribe", "logging/setLevel"):
        return {"result": {}}
    return {"error": {"code": -32601, "message": "Method not found"}}


def answer(message):
    reply = reply_to(message["id"], message["method"], message.get("params") or {})
    if reply and message["id"] not in cancelled:
        if IS_MODERN and "result" in reply:
            reply = {"result": {"resultType": "complete"} | reply["result"]}
        send(id=message["id"], **reply)


START = script()
IS_MODERN = START.get("modern")
helpers = []
if START.get("stubborn"):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    helpers.append(subprocess.Popen(["sleep", "300"], process_group=0).pid)
record({"method": "start", "pids": [os.getpid(), *helpers]})
print(os.path.expandvars(START.get("stderr", "")).replace("ARGV", " ".join(sys.argv[2:])), file=sys.stderr, flush=True)
write(START.get("banner", ""))
if "exit" in START:
    sys.exit(START["exit"])
wait_for(START.get("after"))
for line in sys.stdin:
    record(message := json.loads(line))
    if "method" not in message:
        answers.get(message["id"], queue.Queue()).put(message)
    elif message["method"] == "notifications/cancelled":
        cancelled.add(message["params"]["requestId"])
    elif "id" in message:
        threading.Thread(target=answer, args=[message], daemon=True).start()
time.sleep(300 if START.get("stubborn") else 0)
