"""Our client, against a server from grpcio."""

import random
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc import StatusCode

from interop import MIB, PATIENCE_S, PROGRAMS, SPECIAL_TEXT, messages, payload, stubs

CODES = {code.value[0]: code for code in StatusCode}


class Echo(stubs.TestServiceServicer):
    def UnaryCall(self, request, context):
        self.time_remaining_s = context.time_remaining()
        if request.response_status.code:
            context.abort(CODES[request.response_status.code], request.response_status.message)
        return messages.Response(payload=payload(request.response_size))

    def FullDuplexCall(self, requests, context):
        context.set_trailing_metadata([("x-echo", dict(context.invocation_metadata())["x-echo"])])
        for request in requests:
            yield messages.Response(payload=request.payload)


@pytest.fixture
def echo(socket_path):
    servicer = Echo()
    server = grpc.server(ThreadPoolExecutor(2))
    stubs.add_TestServiceServicer_to_server(servicer, server)
    server.add_insecure_port(f"unix:{socket_path}")
    server.start()
    yield servicer
    server.stop(None).wait()


@pytest.fixture
def client(socket_path):
    def run(kind, stdin, timeout_ms=0):
        command = [PROGRAMS / "interop-client", socket_path, str(timeout_ms), kind]
        done = subprocess.run(command, input=stdin, capture_output=True, timeout=PATIENCE_S)
        return CODES[done.returncode], done.stdout, done.stderr.decode()
    return run


def request(**fields):
    return messages.SimpleRequest(**fields).SerializeToString()


def test_large_unary(echo, client):
    result = client("unary", request(response_size=6 * MIB, payload=payload(3 * MIB)))
    assert result == (StatusCode.OK, bytes(6 * MIB), "")


def test_both_directions_at_once_with_metadata(echo, client):
    data = random.randbytes(20 * MIB)
    assert client("duplex", data) == (StatusCode.OK, data, "from the client")


def test_empty_stream(echo, client):
    assert client("duplex", b"")[:2] == (StatusCode.OK, b"")


@pytest.mark.parametrize("code", [1, 3, 4, 5, 6, 7, 8, 9, 12, 13, 14, 15])
def test_status_and_text_survive(echo, client, code):
    result = client("unary", request(response_status={"code": code, "message": SPECIAL_TEXT}))
    assert result == (CODES[code], b"", SPECIAL_TEXT)


def test_a_status_without_meaning_or_text_is_still_explained(echo, client):
    result = client("unary", request(response_status={"code": 10}))
    assert result == (StatusCode.INTERNAL, b"", "the call failed with gRPC status 10")


def test_the_server_learns_the_deadline(echo, client):
    assert client("unary", request(), timeout_ms=3_600_000)[0] == StatusCode.OK
    assert echo.time_remaining_s == pytest.approx(3600, abs=PATIENCE_S)


def test_cancelling_delivers_nothing_more(echo, client):
    status, output, _ = client("cancel", bytes(MIB))
    assert status == StatusCode.CANCELLED
    assert 0 < len(output) <= 64 * 1024


@pytest.fixture
def listener(socket_path):
    with socket.create_server(str(socket_path), family=socket.AF_UNIX) as listening:
        yield listening


def test_a_deadline_holds_against_a_silent_server(listener, client):
    assert client("unary", request(), timeout_ms=20)[0] == StatusCode.DEADLINE_EXCEEDED


def test_a_server_that_hangs_up_is_unavailable(listener, client):
    threading.Thread(target=lambda: listener.accept()[0].close()).start()
    status, _, text = client("duplex", bytes(MIB))
    assert (status, text) == (StatusCode.UNAVAILABLE, "the connection to the server was lost")
