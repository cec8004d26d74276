"""Past the limits on calls and connections, a client is told so at once."""

import contextlib
import resource
import socket

import pytest

from interop import messages
from raw_http2 import RawClient, frame

LIMIT = 1024
RESOURCE_EXHAUSTED = 8
CANCEL = 8  # of HTTP/2
GOOD = frame(messages.SimpleRequest(response_size=1))


@pytest.fixture(autouse=True)
def descriptors():
    """Comes before the server, which inherits it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * LIMIT), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_one_call_too_many_is_refused_and_the_others_go_on(raw):
    *streams, surplus = [raw.start("FullDuplexCall") for _ in range(LIMIT + 1)]

    answer = raw.wait(surplus)

    assert answer.status == RESOURCE_EXHAUSTED
    assert "limit of 1024 calls" in answer.fields["grpc-message"]
    assert not any(raw.answers[stream].over for stream in streams)
    raw.http.end_stream(streams[0])
    assert raw.wait(streams[0]).status == 0
    raw.settle()
    assert raw.call("UnaryCall", GOOD).status == 0


def test_one_connection_too_many_is_served_once_another_has_closed(raw, socket_path):
    with contextlib.ExitStack() as stack:
        for _ in range(LIMIT - 1):
            idle = stack.enter_context(socket.socket(socket.AF_UNIX))
            idle.connect(str(socket_path))
        late = RawClient(socket_path)
        stack.enter_context(late.socket)

        answer = late.wait(late.start("UnaryCall"))

        assert answer.status == RESOURCE_EXHAUSTED
        assert "limit of 1024 connections" in answer.fields["grpc-message"]
        assert raw.call("UnaryCall", GOOD).status == 0
        idle.close()
        late.settle()
        assert late.call("UnaryCall", GOOD).status == 0


def test_cancelling_thousands_of_calls_leaves_the_connection_and_its_other_calls(raw):
    lasting = raw.start("FullDuplexCall")

    for _ in range(5):
        for stream in [raw.start("FullDuplexCall") for _ in range(LIMIT - 1)]:
            raw.http.reset_stream(stream, CANCEL)
        raw.settle()

    raw.http.end_stream(lasting)
    assert raw.wait(lasting).status == 0
    assert raw.call("UnaryCall", GOOD).status == 0
