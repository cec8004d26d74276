"""Starting and stopping the engine, with a stand-in for tined."""

import os
import sys
from pathlib import Path

import pytest

import scripted_engine


def install_tined(tine, script):
    path = Path(tine.program).with_name("tined")
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.fixture
def serving(tine):
    """The last line of a tined that works."""
    yield f'exec {sys.executable} {scripted_engine.__file__} "$@"'
    tine("engine", "stop")


def test_status_and_stop_start_nothing(tine, home):
    assert "no engine is running" in tine.error("engine", "status")
    assert tine("engine", "stop") == ("", "")
    assert not home.exists()


def test_the_engine_keeps_nothing_of_its_starter(tine, home, serving):
    install_tined(tine, f"grep -E '^Sig(Blk|Ign)' /proc/self/status >&2\n{serving}")

    disturbed = ["env", "--ignore-signal=HUP", "--block-signal=TERM"]
    reader, writer = os.pipe()
    starter = tine.start("engine", "start", pass_fds=[writer], wrapper=disturbed)
    os.close(writer)
    with open(reader) as inherited:
        assert inherited.read() == ""
    assert b"running" in starter.communicate()[0]

    pid = tine.json("engine", "status")["pid"]
    assert os.getsid(pid) == pid
    assert os.readlink(f"/proc/{pid}/cwd") == "/"
    assert home.stat().st_mode & 0o777 == 0o700
    log = (home / "engine.log").read_text().split()
    assert (int(log[1], 16), int(log[3], 16), log[4]) == (0, 0, "serving")


def test_many_first_commands_share_one_engine(tine, home, serving):
    install_tined(tine, serving)
    starters = [tine.start("engine", "start", "--json") for _ in range(6)]
    answers = {starter.communicate() for starter in starters}
    assert [starter.returncode for starter in starters] == [0] * 6
    assert len(answers) == 1


def test_stop_returns_once_the_engine_is_gone(tine, serving):
    install_tined(tine, serving)
    pid = tine.json("engine", "start")["pid"]
    tine("engine", "stop")
    assert not Path(f"/proc/{pid}/exe").exists()
    assert tine.json("engine", "start")["pid"] != pid


def test_waits_for_an_engine_that_is_stopping(tine, serving):
    install_tined(tine, f'mkdir "$2/tried" && echo busy >&"$4" && exit\n{serving}')
    assert tine.json("engine", "start")["pid"] > 0


@pytest.mark.parametrize("script, complaint", [
    ('echo "the store is damaged" >&"$4"', "cannot start the engine: the store is damaged"),
    ("exit 1", "ended before it was ready; see "),
])
def test_a_failed_start_says_why(tine, script, complaint):
    install_tined(tine, script)
    assert complaint in tine.error("ls")


def test_a_missing_tined_is_named(tine):
    assert "tined is missing" in tine.error("exec", "web", "true", status=125)
