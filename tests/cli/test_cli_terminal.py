"""Colour, columns and Ctrl-C, as a person at a terminal meets them."""

import re
import signal
import threading

import pytest

from scripted_engine import PATIENCE_S

VMS = {"vms": [{"name": "failed", "state": "VM_STATE_RUNNING", "image": "日本語の"},
               {"name": "b", "state": "VM_STATE_FAILED", "image": "base"}]}


def shown(tine, terminal, *arguments):
    terminal.screen = b""
    terminal.start(tine, *arguments).wait(PATIENCE_S)
    terminal.mark()
    return terminal.screen.decode().removesuffix("<mark>").replace("\r\n", "\n")


@pytest.mark.parametrize("line, coloured", [
    ("ls", ["\x1b[1mNAME\x1b[0m", "\nfailed ", "\x1b[32mrunning\x1b[0m", "\x1b[31mfailed\x1b[0m"]),
    ("doctor", ["\x1b[33mwarning\x1b[0m  KVM"]),
    ("diff a b", ["\x1b[32madded   \x1b[0m file     /new"]),
    ("help ls", ["\x1b[1mOptions\x1b[0m"]),
    ("ls --json", []),
    ("ls -q", []),
])
def test_colour_is_only_for_a_terminal_and_moves_nothing(tine, engine, terminal, line, coloured):
    engine["Vms.List"] = VMS
    engine["Engine.Diagnose"] = {"findings": [{"subject": "KVM", "verdict": "VERDICT_WARNING"}]}
    engine["Branches.Diff"] = [{"files": [{"path": b"/new", "change": "CHANGE_ADDED"}]}]
    piped = tine(*line.split())[0]
    painted = shown(tine, terminal, *line.split())

    assert "\x1b" not in piped
    assert all(text in painted for text in coloured) and (coloured or painted == piped)
    assert re.sub(r"\x1b\[\d+m", "", painted) == piped
    for refusal in ({"NO_COLOR": "1"}, {"NO_COLOR": "", "TERM": "dumb"}):
        tine.environment |= refusal
        assert shown(tine, terminal, *line.split()) == piped


def test_columns_line_up_after_wide_characters(tine, engine):
    engine["Vms.List"] = VMS
    heading, wide, narrow = tine("ls")[0].splitlines()
    assert heading.index("MEMORY") == narrow.index("0 B") == wide.index("0 B") + len("日本語の")


def test_ctrl_c_takes_the_progress_line_away(tine, engine, terminal):
    ended = threading.Event()

    def create(request, context):
        context.add_callback(ended.set)
        yield {"progress": {"step": "Fetching"}}
        ended.wait(PATIENCE_S)

    engine["Vms.CreateWithProgress"] = create
    process = terminal.start(tine, "create")
    terminal.expect(b"Fetching")
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE_S) == -signal.SIGINT
    terminal.mark()
    assert terminal.screen.endswith(b"\r\x1b[K<mark>")
