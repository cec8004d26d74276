"""exec, proc, console and watch: bytes, statuses, signals and the terminal."""

import json
import os
import random
import signal
import threading

import pytest

from scripted_engine import PATIENCE_S, refuse, wait_until

STARTED = {"started": {"id": 7}}


def output(data, offset=0, **fields):
    return {"output": {"data": data, "offset": offset, **fields}}


def cat(requests, context):
    yield STARTED
    for request in requests:
        if request.input.close_stdin:
            break
        yield output(request.input.stdin)
    yield {"exit": {}}


def endless(requests, context):
    yield STARTED
    while True:
        yield output(b"y\n" * 16384)


def test_exec_passes_on_streams_and_status(tine, engine):
    def run(requests, context):
        next(requests)
        return [STARTED, output(b"\xff\0out"), output(b"err", stderr=True), {"exit": {"status": 3}}]

    engine["Processes.Exec"] = run
    tine.environment["PASSED"] = "on"
    result = tine("exec", "web", "-e", "A=b", "-e", "PASSED", "-w", "/src", "-u", "me",
                  "--timeout", "1m", "--", "ls", "-l", status=3)
    assert result == ("\udcff\0out", "err")
    start = engine.requests["Processes.Exec"][0].start
    assert (start.vm, start.command, start.directory) == ("web", ["ls", "-l"], "/src")
    assert (start.user, start.timeout_ms, start.stdin) == ("me", 60000, False)
    assert start.environment == {"A": "b", "PASSED": "on"}


def test_exec_streams_both_ways_at_once(tine, engine):
    engine["Processes.Exec"] = cat
    data = random.Random(1).randbytes(24 << 20)
    assert tine.start("exec", "-i", "web", "cat").communicate(data, PATIENCE_S) == (data, b"")


@pytest.mark.parametrize("blocking", [True, False])
def test_exec_leaves_descriptor_flags_alone(tine, engine, tmp_path, blocking):
    engine["Processes.Exec"] = cat
    data = random.Random(2).randbytes(4 << 20)
    (tmp_path / "in").write_bytes(data)
    reader, writer = os.pipe()
    os.set_blocking(writer, blocking)
    with open(tmp_path / "in") as source, open(reader, "rb") as received, open(writer):
        process = tine.start("exec", "-i", "web", "cat", stdin=source, stdout=writer)
        assert received.read(1) == data[:1]
        assert (os.get_blocking(writer), os.get_blocking(source.fileno())) == (blocking, True)
        assert received.read(len(data) - 1) == data[1:]
    assert process.wait() == 0


def test_stdin_flows_while_stdout_is_not_read(tine, engine):
    def flood_then_listen(requests, context):
        yield STARTED
        yield output(bytes(2 << 20))
        next(request for request in requests if request.input.close_stdin)
        yield {"exit": {}}

    engine["Processes.Exec"] = flood_then_listen
    process = tine.start("exec", "-i", "web", "cat")
    process.stdin.write(bytes(16 << 20))
    assert len(process.communicate(timeout=PATIENCE_S)[0]) == 2 << 20


@pytest.mark.parametrize("ending", [signal.SIGPIPE, signal.SIGINT])
def test_a_closed_stdout_or_ctrl_c_cancels_the_call(tine, engine, ending):
    cancelled = threading.Event()

    def watched(requests, context):
        context.add_callback(cancelled.set)
        return endless(requests, context)

    engine["Processes.Exec"] = watched
    process = tine.start("exec", "web", "yes")
    assert process.stdout.readline() == b"y\n"
    if ending == signal.SIGPIPE:
        process.stdout.close()
    else:
        process.send_signal(ending)
    assert process.wait(PATIENCE_S) == -ending
    assert cancelled.wait(PATIENCE_S)


def test_output_that_cannot_be_written_is_tines_failure(tine, engine):
    engine["Processes.Exec"] = endless
    process = tine.start("exec", "web", "yes", wrapper=["sh", "-c", 'exec "$@" >&-', "sh"])
    assert b"cannot write the output" in process.communicate(timeout=PATIENCE_S)[1]
    assert process.returncode == 125


@pytest.mark.parametrize("answer, status, complaint", [
    ([STARTED, {"exit": {"status": 137, "timed_out": True}}], 124, "timeout of 5s"),
    (refuse("NOT_FOUND", "no VM 'web'"), 125, "no VM 'web'"),
    ([STARTED], 125, "without an exit status"),
])
def test_exec_has_statuses_of_its_own(tine, engine, answer, status, complaint):
    engine["Processes.Exec"] = answer
    assert complaint in tine.error("exec", "web", "--timeout", "5s", "true", status=status)


def test_a_cut_call_says_how_to_go_on(tine, engine):
    def suspended(requests, context):
        yield from [STARTED, output(b"hello")]
        refuse("UNAVAILABLE", "'web' was suspended")(requests, context)

    engine["Processes.Exec"] = suspended
    assert tine("exec", "web", "make", status=125) == (
        "hello", "tine: 'web' was suspended; go on with 'tine proc logs web 7 -f --from 5'\n")


@pytest.mark.parametrize("ending", ["exit", "error", "signal"])
def test_a_terminal_is_raw_resized_and_always_restored(tine, engine, terminal, ending):
    def shell(requests, context):
        yield STARTED
        for request in requests:
            if request.input.stdin == b"\x03":
                break
            size = request.input.resize
            yield output(b"%dx%d" % (size.rows, size.columns))
        if ending == "error":
            refuse("UNAVAILABLE", "gone")(requests, context)
        yield {"exit": {}}

    engine["Processes.Exec"] = shell
    process = terminal.start(tine, "shell", "web")
    wait_until(terminal.is_raw)
    terminal.resize(50, 132)
    process.send_signal(signal.SIGWINCH)
    terminal.expect(b"50x132")
    if ending == "signal":
        process.terminate()
    else:
        os.write(terminal.keyboard, b"\x03")

    assert process.wait(PATIENCE_S) == {"exit": 0, "error": 125, "signal": -signal.SIGTERM}[ending]
    assert not terminal.is_raw()
    start = engine.requests["Processes.Exec"][0].start
    assert (start.command, start.environment, start.terminal.rows) == ([], {"TERM": "vt100"}, 30)


def test_a_detached_process_is_followed_by_its_id(tine, engine):
    engine["Processes.Exec"] = [STARTED]
    engine["Processes.Kill"] = {}
    engine["Processes.Wait"] = {"id": 7, "exit": {"status": 143, "signal": 15}}
    engine["Processes.List"] = {"processes": [{"id": 7, "command": ["echo", "\x1b[H"]}]}
    assert tine("exec", "-d", "web", "make")[0] == "7\n"
    assert tine("proc", "ls", "web")[0].endswith("echo \\x1b[H\n")
    assert tine.json("proc", "ls", "web")[0]["exit"] is None
    tine("proc", "kill", "web", "7", "--signal", "TERM")
    assert engine.requests["Processes.Kill"][0].signal == 15
    assert tine("proc", "wait", "web", "7", status=143) == ("", "")


def test_logs_report_dropped_output(tine, engine):
    def attach(requests, context):
        offset = next(requests).attach.offset
        return [STARTED, {"dropped": {"offset": offset, "size_bytes": 90}}, output(b"rest", 100)]

    engine["Processes.Attach"] = attach
    assert tine("proc", "logs", "web", "7", "--from", "10") == (
        "rest", "tine: 90 bytes of output from offset 10 on were dropped\n")


def console(requests, context):
    follow = next(requests).follow
    yield {"data": b"login: "}
    for request in requests if follow else []:
        yield {"data": request.input.upper()}


def test_console_without_a_terminal_prints_and_ends(tine, engine):
    engine["Vms.Console"] = console
    assert tine("console", "web") == ("login: ", "")


def test_console_on_a_terminal_takes_keys_until_ctrl_bracket(tine, engine, terminal):
    engine["Vms.Console"] = console
    process = terminal.start(tine, "console", "web")
    terminal.expect(b"login: ")
    os.write(terminal.keyboard, b"root")
    terminal.expect(b"login: ROOT")
    os.write(terminal.keyboard, b"\x1d")
    assert process.wait(PATIENCE_S) == 0
    assert not terminal.is_raw()


def test_watch_prints_a_line_for_each_event(tine, engine):
    engine["Files.Watch"] = [{"change": "FILE_CHANGE_WATCHING", "path": b"/src"},
                             {"change": "FILE_CHANGE_CREATED", "path": b"/src/a\n\xff"}]
    assert tine("watch", "web", "/src")[0] == "watching /src\ncreated /src/a\\n\\xff\n"
    events = [json.loads(line) for line in tine("watch", "web", "/src", "--json")[0].splitlines()]
    assert os.fsencode(events[1]["path"]) == b"/src/a\n\xff"
