import contextlib
import os
import pty
import re
import termios

import pytest

HOSTILE = "[bold]x[/] \x1b]0;title\x07 \x9b2J \u202e"
PACK = f"""
@tool(description={HOSTILE!r} + " word" * 40)
def run(ctx: Context, fail: bool = False):
    ctx.progress(1, 2, {HOSTILE!r})
    time.sleep(0.3)
    print({HOSTILE!r})
    if fail:
        raise ToolError({HOSTILE!r})
    return {{"text": {HOSTILE!r}}}
"""


@pytest.fixture(scope="module")
def box(shared_box):
    shared_box.pack("p", PACK, tools="run")
    shared_box.run("enable", "p")
    shared_box.run("call", "p_run")
    return shared_box


def on_terminal(box, *words, **env):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    box.start(*words, env={"TERM": "xterm"} | env, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    screen = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(ours, 4096):
            screen += chunk
    os.close(ours)
    return screen.decode()


@pytest.mark.parametrize("command", ["list", "show p_run", "logs", "call p_run", "call p_run fail=true"])
def test_text_from_a_package_stays_text(box, command):
    screen = on_terminal(box, *command.split())
    assert "[bold]x[/]" in screen
    assert not re.search("\x1b]|\x07|\x9b|\u202e", screen)


def test_a_terminal_gets_colour_unless_it_asks_for_none_and_lines_that_fit(box):
    assert "\x1b[32m" in on_terminal(box, "list")
    for command in ("list", "show p_run", "help"):
        screen = on_terminal(box, *command.split(), NO_COLOR="1")
        assert not re.search(r"\x1b\[3\dm", screen)
        assert max(map(len, re.sub(r"\x1b\[[\d;]*m", "", screen).splitlines())) <= 80


def test_a_call_shows_a_progress_bar(box):
    assert "50%" in on_terminal(box, "call", "p_run")
