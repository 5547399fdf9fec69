"""Files as the Runic app, Codex, Claude Code and CodexBar write them."""

import json
import os
import time
from datetime import UTC, datetime

NOW = int(time.time())
HOUR = 3600
DAY = 24 * HOUR
EMAIL = "ada@example.org"


def date(offset=0):
    return datetime.fromtimestamp(NOW + offset, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def provider(provider_id="claude", percent=40, at=-60, **fields):
    window = {"usedPercent": percent, "windowMinutes": 300, "resetsAt": date(3 * HOUR)}
    return {"id": provider_id, "updatedAt": date(at), "primary": window, "hasError": False} | fields


def snapshot(*providers, **fields):
    header = {"schemaVersion": 1, "generatedAt": date(-30), "refreshFrequency": "fiveMinutes", "refreshStatus": "On"}
    return header | {"providers": list(providers)} | fields


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return path


def codex_event(limits, at=-60):
    payload = {"type": "token_count", "info": None, "rate_limits": limits}
    return json.dumps({"timestamp": date(at).replace("Z", ".250Z"), "type": "event_msg", "payload": payload})


def codex_line(percent, at=-60, **limits):
    window = {"used_percent": percent, "window_minutes": 300, "resets_at": NOW + 3 * HOUR}
    return codex_event({"limit_id": "codex", "primary": window, "secondary": None, "plan_type": "pro"} | limits, at)


def codex_fork(at, **session):
    return json.dumps(
        {"timestamp": date(at), "type": "session_meta", "payload": {"forked_from_id": "parent"} | session}
    )


def codex_log(user, *lines, name="a", folder="sessions/2026/03/04", modified=0):
    path = write(user / ".codex" / folder / f"rollout-{name}.jsonl", "\n".join(lines).encode())
    os.utime(path, (NOW + modified, NOW + modified))
    return path


def claude_config(percent=25, at=-600, owner="account-1", **windows):
    utilization = {"five_hour": {"utilization": percent, "resets_at": date(3 * HOUR)}, "seven_day": None} | windows
    cache = {"fetchedAtMs": (NOW + at) * 1000, "accountUuid": owner, "utilization": utilization}
    return {"oauthAccount": {"accountUuid": "account-1", "emailAddress": EMAIL}, "cachedUsageUtilization": cache}


def status(five_hour=30, week=8, resets=3 * HOUR, **fields):
    limits = {
        "five_hour": {"used_percentage": five_hour, "resets_at": NOW + resets},
        "seven_day": {"used_percentage": week, "resets_at": NOW + 4 * DAY},
    }
    present = {key: window for key, window in limits.items() if window["used_percentage"] is not None}
    return {"session_id": "session-1", "model": {"display_name": "Opus"}, "rate_limits": present} | fields


def codexbar(name="gemini", percent=15, at=-60, **usage):
    identity = {"identity": {"accountEmail": EMAIL}, "accountEmail": EMAIL}
    numbers = {"primary": {"usedPercent": percent, "windowMinutes": 1440}, "secondary": None, "updatedAt": date(at)}
    return {"provider": name, "source": "api", "account": EMAIL, "usage": identity | numbers | usage}


def stored(reader, *readings):
    return {"version": 1, "generatedAt": date(-30), "readers": {reader: list(readings)}}


def places(value):
    """Each container and key at which a value sits, at any depth."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])
