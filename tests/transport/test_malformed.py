"""What no gRPC library would send gets the status that the protocol asks for."""

import struct

import pytest
from h2.errors import ErrorCodes

from interop import messages
from raw_http2 import frame

INVALID_ARGUMENT, DEADLINE_EXCEEDED, RESOURCE_EXHAUSTED, UNIMPLEMENTED, INTERNAL = 3, 4, 8, 12, 13
GOOD = frame(messages.SimpleRequest(response_size=1))
NUL = frame(messages.SimpleRequest(response_status={"message": "a\0b"}))


def assert_refused(raw, answer, status, cause):
    assert answer.status == status
    assert cause in answer.fields["grpc-message"]
    assert raw.call("UnaryCall", GOOD).status == 0


@pytest.mark.parametrize("body, status, cause", [
    (b"", UNIMPLEMENTED, "got none"),
    (GOOD * 2, UNIMPLEMENTED, "got more"),
    (GOOD[:3], INTERNAL, "middle of a message"),
    (GOOD[:-1], INTERNAL, "middle of a message"),
    (GOOD + b"\0", INTERNAL, "middle of a message"),
    (b"\1" + GOOD[1:], INTERNAL, "compressed"),
    (b"\0\0\0\0\2\xff\xff", INTERNAL, "not a valid grpc.testing.SimpleRequest"),
    (b"\0\xff\xff\xff\xff", RESOURCE_EXHAUSTED, "over the limit"),
    (NUL, INVALID_ARGUMENT, "EchoStatus.message"),
    (NUL.replace(b"a\0b", b"a\xffb"), INVALID_ARGUMENT, "UTF-8"),
])
def test_a_bad_body(raw, body, status, cause):
    assert_refused(raw, raw.call("UnaryCall", body), status, cause)


@pytest.mark.parametrize("headers, http_status, status, cause", [
    ({"content-type": "application/json"}, "415", INTERNAL, "content-type"),
    ({"content-type": "application/grpc-web"}, "415", INTERNAL, "content-type"),
    ({"content-type": None}, "415", INTERNAL, "content-type"),
    ({":method": "GET"}, "405", INTERNAL, "POST"),
    ({":path": "/"}, "200", UNIMPLEMENTED, "no method"),
    ({"grpc-encoding": "snappy"}, "200", UNIMPLEMENTED, "snappy"),
    ({"grpc-timeout": "soon"}, "200", INTERNAL, "grpc-timeout"),
    ({"grpc-timeout": "0S"}, "200", DEADLINE_EXCEEDED, "deadline"),
])
def test_bad_headers(raw, headers, http_status, status, cause):
    answer = raw.call("UnaryCall", GOOD, headers)
    assert answer.fields[":status"] == http_status
    assert_refused(raw, answer, status, cause)


def test_too_much_metadata(raw):
    answer = raw.call("UnaryCall", GOOD, {"x-large": "x" * 20000})
    assert_refused(raw, answer, RESOURCE_EXHAUSTED, "metadata")


@pytest.mark.parametrize("headers", [
    {"content-type": "application/grpc+proto"},
    {"grpc-encoding": "identity"},
    {"grpc-timeout": "99999999H"},
])
def test_unusual_but_valid_headers(raw, headers):
    assert raw.call("UnaryCall", GOOD, headers).status == 0


def test_a_message_may_arrive_byte_by_byte(raw):
    stream = raw.start("UnaryCall")
    for byte in GOOD:
        raw.send(stream, bytes([byte]))
        raw.settle()
    raw.http.end_stream(stream)
    assert raw.wait(stream).status == 0


def test_a_refused_client_is_told_to_stop_sending(raw):
    stream = raw.start("UnimplementedCall")
    raw.settle()
    answer = raw.wait(stream)
    assert (answer.status, answer.reset) == (UNIMPLEMENTED, ErrorCodes.NO_ERROR)


def test_a_broken_frame_ends_only_its_connection(raw, stub):
    data_on_stream_zero = struct.pack(">I", 1)[1:] + bytes(6) + b"x"
    raw.socket.sendall(data_on_stream_zero)
    last_words = raw.http.receive_data(raw.socket.makefile("rb").read())
    assert last_words[-1].error_code == ErrorCodes.PROTOCOL_ERROR
    assert stub.EmptyCall(messages.Empty()) == messages.Empty()


@pytest.mark.parametrize("piece", [1, 100])
def test_resetting_a_stream_that_was_never_opened_spares_the_others(raw, piece):
    """grpcio does that to a call which ends before its headers have left."""
    stream = raw.start("UnaryCall")
    raw.settle()
    reset = struct.pack(">IBII", 4 << 8 | 3, 0, stream + 2, ErrorCodes.CANCEL)

    for at in range(0, len(reset), piece):
        raw.socket.sendall(reset[at:at + piece])

    assert not raw.send(stream, GOOD)
    raw.http.end_stream(stream)
    assert raw.wait(stream).status == 0
