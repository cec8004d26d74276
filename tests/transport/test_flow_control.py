"""A peer that does not read costs bounded memory, and holds up nobody else."""

from h2.errors import ErrorCodes

from interop import MIB, ask_for, messages, observe_until, payload
from raw_http2 import frame

PIECE = 64 * 1024
RESPONSE = frame(messages.Response(payload=payload(PIECE)))


def start_download(raw, pieces, headers=None):
    stream = raw.start("StreamingOutputCall", headers)
    raw.send(stream, frame(ask_for(*[PIECE] * pieces)))
    raw.http.end_stream(stream)
    raw.settle()
    return stream


def test_a_slow_reader_slows_only_its_own_stream(raw, stub):
    stalled = start_download(raw, 200)
    assert 0 < stub.Observe(messages.Empty()).sent_bytes < MIB

    other = raw.call("StreamingOutputCall", frame(ask_for(*[PIECE] * 100)))
    assert (other.status, other.body) == (0, RESPONSE * 100)

    raw.read(stalled)
    answer = raw.wait(stalled)
    assert (answer.status, answer.body) == (0, RESPONSE * 200)


def test_a_paused_call_stops_its_sender_and_loses_nothing(raw):
    stream = raw.start("FullDuplexCall")
    body = frame(ask_for(PIECE, payload=payload(PIECE))) * 100

    rest = raw.send(stream, body)
    assert len(body) - len(rest) < 2 * MIB
    assert raw.call("UnaryCall", frame(messages.SimpleRequest(payload=payload(MIB)))).status == 0

    raw.read(stream)
    while rest:
        rest = raw.send(stream, rest)
    raw.http.end_stream(stream)
    answer = raw.wait(stream)
    assert (answer.status, answer.body) == (0, RESPONSE * 100)


def test_the_server_enforces_a_deadline_itself(raw):
    stream = raw.start("FullDuplexCall", {"grpc-timeout": "20m"})
    assert raw.wait(stream).status == 4


def test_a_deadline_ends_a_call_whose_client_does_not_read(raw, stub):
    stream = start_download(raw, 200, {"grpc-timeout": "200m"})
    assert raw.wait(stream).reset == ErrorCodes.CANCEL
    assert stub.Observe(messages.Empty()).timed_out == 1


def test_hanging_up_cancels_every_call(raw, stub):
    for _ in range(3):
        start_download(raw, 200)
    raw.socket.close()
    assert observe_until(stub, lambda seen: seen.active == 0).cancelled == 3
