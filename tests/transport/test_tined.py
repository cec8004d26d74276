"""How tined starts, stops and refuses, in a home with no VM. Messages are written as bytes."""

import contextlib
import os
import queue
import signal
import stat
import struct
import subprocess
import sys
import time

import grpc
import pytest
from grpc import StatusCode

from interop import BUILD, PATIENCE_S
from raw_http2 import RawClient

OTHER_UID = 12345


def field(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


class Engine:
    def __init__(self, home):
        self.socket_path = home / "tine.sock"
        reader, writer = os.pipe()
        command = [BUILD / "tined", "--home", home, "--ready-fd", str(writer)]
        self.process = subprocess.Popen(command, pass_fds=[writer])
        os.close(writer)
        with open(reader) as ready:
            self.answer = ready.read()
        self.channel = grpc.insecure_channel(f"unix:{self.socket_path}")

    def call(self, method, *requests):
        return list(self.stream(method, iter(requests)))

    def stream(self, method, requests):
        return self.channel.stream_stream(f"/tine.v1.{method}")(requests, timeout=PATIENCE_S)


@pytest.fixture
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture
def start():
    engines = []
    yield lambda home: engines.append(Engine(home)) or engines[-1]
    for engine in engines:
        engine.channel.close()
        if engine.process.poll() is None:
            engine.process.terminate()
            assert engine.process.wait(PATIENCE_S) == 0


@pytest.fixture
def engine(start, home):
    started = start(home)
    assert started.answer == "ready\n"
    return started


def test_the_socket_is_for_its_owner(engine):
    assert stat.S_IMODE(engine.socket_path.stat().st_mode) == 0o600
    assert bytes(engine.socket_path) in engine.call("Engine/GetStatus", b"")[0]


def test_another_user_is_refused_whatever_the_modes(engine, home):
    home.chmod(0o711)
    engine.socket_path.chmod(0o666)
    as_root = [] if os.geteuid() == 0 else ["unshare", "--map-root-user", "--map-auto"]
    script = (f"import os, socket; os.setuid({OTHER_UID}); s = socket.socket(socket.AF_UNIX);"
              "s.connect('tine.sock'); print(s.recv(1))")

    assert subprocess.check_output([*as_root, sys.executable, "-c", script], cwd=home,
                                   timeout=PATIENCE_S) == b"b''\n"


def test_a_second_engine_is_busy_and_harmless(engine, start, home):
    second = start(home)
    assert (second.answer, second.process.wait(PATIENCE_S)) == ("busy\n", 3)
    assert engine.call("Vms/List", b"") == [b""]


def test_a_failure_to_start_is_one_line(start, home):
    (home / "file").touch()
    failed = start(home / "file")
    assert failed.process.wait(PATIENCE_S) == 1
    assert failed.answer.count("\n") == 1
    assert str(home / "file") in failed.answer


@pytest.mark.parametrize("request_bytes", [b"", b"\x08\x01"], ids=["plain", "suspend"])
def test_the_home_is_free_when_shutdown_answers(engine, start, home, request_bytes):
    assert engine.call("Engine/Shutdown", request_bytes) == [b""]
    assert start(home).answer == "ready\n"
    assert engine.process.wait(PATIENCE_S) == 0
    assert engine.socket_path.exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_open_calls_as_unavailable(engine, number):
    requests = queue.SimpleQueue()
    call = engine.stream("Processes/Exec", iter(requests.get, None))
    engine.call("Engine/GetStatus", b"")
    engine.process.send_signal(number)

    code = call.code()
    requests.put(None)
    assert code == StatusCode.UNAVAILABLE
    assert engine.process.wait(PATIENCE_S) == 0
    assert not engine.socket_path.exists()


def test_an_engine_starts_over_what_a_killed_one_left(engine, start, home):
    engine.process.kill()
    engine.process.wait(PATIENCE_S)
    assert start(home).call("Vms/List", b"") == [b""]


MISSING = field(1, b"missing")


@pytest.mark.parametrize("method, requests, code, cause", [
    ("Vms/Inspect", [MISSING], StatusCode.NOT_FOUND, "missing"),
    ("Vms/Suspend", [MISSING], StatusCode.NOT_FOUND, "missing"),
    ("Vms/Console", [MISSING], StatusCode.NOT_FOUND, "missing"),
    ("Files/Stat", [MISSING], StatusCode.NOT_FOUND, "missing"),
    ("Processes/Exec", [field(1, MISSING)], StatusCode.NOT_FOUND, "missing"),
    ("Processes/Exec", [], StatusCode.INVALID_ARGUMENT, "no request"),
    ("Processes/Exec", [field(2, b"")], StatusCode.INVALID_ARGUMENT, "`start`"),
    ("Processes/Attach", [b""], StatusCode.INVALID_ARGUMENT, "`attach`"),
    ("Files/Upload", [field(2, b"")], StatusCode.INVALID_ARGUMENT, "`destination`"),
    ("Ports/Connect", [MISSING], StatusCode.INVALID_ARGUMENT, "not a port"),
    ("Vms/List", [b"\x08\x09"], StatusCode.INVALID_ARGUMENT, "kind"),
    ("Vms/Create", [b"\x30\x09"], StatusCode.INVALID_ARGUMENT, "accelerator"),
    ("Vms/Remove", [field(1, b"a\0b")], StatusCode.INVALID_ARGUMENT, "NUL"),
])
def test_a_bad_request_names_its_cause(engine, method, requests, code, cause):
    with pytest.raises(grpc.RpcError) as raised:
        engine.call(method, *requests)
    assert raised.value.code() == code
    assert cause in raised.value.details()


BLOCKING_CALL_LIMIT = 4096
CALLS_PER_CONNECTION = 128


def test_a_blocking_call_past_the_limit_is_refused_and_the_others_go_on(
        start, home, tmp_path, monkeypatch):
    monkeypatch.setenv("TINE_FAULTS", str(tmp_path))
    engine = start(home)
    (tmp_path / "file.rename").write_text("wait")
    held = tmp_path / "file.rename.fired"
    with contextlib.ExitStack() as stack:
        # The first call stops while it writes the file of tokens, and the rest wait for that file.
        stack.callback(held.unlink, missing_ok=True)
        first = engine.stream("Tokens/Create", iter([b""]))
        deadline = time.monotonic() + PATIENCE_S
        while not held.exists():
            assert time.monotonic() < deadline
            engine.call("Engine/GetStatus", b"")
        waiting = []
        for count in range(BLOCKING_CALL_LIMIT - 1):
            if count % CALLS_PER_CONNECTION == 0:
                client = RawClient(engine.socket_path)
                stack.enter_context(client.socket)
            stream = client.start("", {":path": "/tine.v1.Tokens/Remove"})
            client.http.send_data(stream, struct.pack(">BI", 0, len(MISSING)) + MISSING, True)
            waiting.append((client, stream))
        for client in {client for client, _ in waiting}:
            client.settle()

        # An upload's state must be freed only once, though its call has handlers that free it.
        for method, request in (("Tokens/Remove", MISSING), ("Bundles/Import", field(1, b""))):
            with pytest.raises(grpc.RpcError) as raised:
                engine.call(method, request)
            assert raised.value.code() == StatusCode.RESOURCE_EXHAUSTED
            assert "too many calls waiting" in raised.value.details()
        assert engine.call("Vms/List", b"") == [b""]

        held.unlink()
        assert b"tine_" in next(first)
        statuses = {client.wait(stream).status for client, stream in waiting}
        assert statuses == {StatusCode.NOT_FOUND.value[0]}
    assert engine.call("Tokens/Create", b"")
