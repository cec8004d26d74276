"""gRPC's core interoperability cases, from grpcio, and what else such a client relies on."""

import queue

import grpc
import pytest
from grpc import StatusCode

from interop import MIB, PATIENCE_S, SPECIAL_TEXT, ask_for, messages, observe_until, payload, stubs

REQUEST_SIZES = [27182, 8, 1828, 45904]
RESPONSE_SIZES = [31415, 9, 2653, 58979]


@pytest.fixture
def requests():
    """Feeds a request stream, which None ends."""
    pending = queue.SimpleQueue()
    yield pending
    pending.put(None)


def failure(function, *arguments, **options):
    with pytest.raises(grpc.RpcError) as raised:
        function(*arguments, **options)
    return raised.value


def test_empty_unary(stub):
    assert stub.EmptyCall(messages.Empty()) == messages.Empty()


def test_large_unary(stub):
    request = messages.SimpleRequest(response_size=314159, payload=payload(271828))
    assert stub.UnaryCall(request).payload == payload(314159)


def test_client_streaming(stub):
    sent = (messages.Response(payload=payload(size)) for size in REQUEST_SIZES)
    assert stub.StreamingInputCall(sent).aggregated_payload_size == 74922


def test_server_streaming(stub):
    responses = stub.StreamingOutputCall(ask_for(*RESPONSE_SIZES))
    assert [len(response.payload.body) for response in responses] == RESPONSE_SIZES


def test_ping_pong(stub, requests):
    call = stub.FullDuplexCall(iter(requests.get, None))
    for request_size, response_size in zip(REQUEST_SIZES, RESPONSE_SIZES):
        requests.put(ask_for(response_size, payload=payload(request_size)))
        assert next(call).payload == payload(response_size)
    requests.put(None)
    assert list(call) == []


def test_empty_stream(stub):
    assert list(stub.FullDuplexCall(iter([]))) == []


def test_custom_metadata(stub):
    header = ("x-grpc-test-echo-initial", "test_initial_metadata_value")
    trailer = ("x-grpc-test-echo-trailing-bin", b"\xab\xab\xab")
    unary = stub.UnaryCall.future(messages.SimpleRequest(), metadata=[header, trailer])
    duplex = stub.FullDuplexCall(iter([ask_for(314159)]), metadata=[header, trailer])
    assert len(list(duplex)) == 1
    for call in unary, duplex:
        assert header in call.initial_metadata()
        assert trailer in call.trailing_metadata()


@pytest.mark.parametrize("text", ["test status message", SPECIAL_TEXT, " 100%41 "])
def test_status_code_and_message(stub, text):
    status = messages.EchoStatus(code=2, message=text)
    unary = failure(stub.UnaryCall, messages.SimpleRequest(response_status=status))
    duplex = failure(list, stub.FullDuplexCall(iter([ask_for(response_status=status)])))
    for error in unary, duplex:
        assert (error.code(), error.details()) == (StatusCode.UNKNOWN, text)


def test_long_status_text_is_cut_and_keeps_its_code(stub):
    status = messages.EchoStatus(code=5, message="\u263a" * 10000)
    error = failure(stub.UnaryCall, messages.SimpleRequest(response_status=status))
    assert (error.code(), error.details()) == (StatusCode.NOT_FOUND, "\u263a" * 682)


@pytest.mark.parametrize("service", ["TestService", "UnimplementedService"])
def test_unimplemented(channel, service):
    method = getattr(stubs, f"{service}Stub")(channel).UnimplementedCall
    error = failure(method, messages.Empty())
    assert error.code() == StatusCode.UNIMPLEMENTED
    assert f"{service}/UnimplementedCall" in error.details()


def test_cancel_after_begin(stub, requests):
    call = stub.StreamingInputCall.future(iter(requests.get, None))
    call.cancel()
    assert call.code() == StatusCode.CANCELLED
    assert stub.Observe(messages.Empty()).active == 0


def test_cancel_after_first_response(stub, requests):
    call = stub.FullDuplexCall(iter(requests.get, None))
    requests.put(ask_for(31415, payload=payload(27182)))
    next(call)
    call.cancel()
    assert call.code() == StatusCode.CANCELLED
    assert observe_until(stub, lambda seen: seen.active == 0).cancelled == 1


def test_timeout_on_sleeping_server(stub, requests):
    requests.put(ask_for(payload=payload(27182)))
    call = stub.FullDuplexCall(iter(requests.get, None), timeout=0.001)
    assert failure(next, call).code() == StatusCode.DEADLINE_EXCEEDED
    observe_until(stub, lambda seen: seen.active == 0)


def test_requests_are_limited_to_exactly_4_mib(stub):
    largest = messages.SimpleRequest(response_size=1, payload=payload(4 * MIB - 12))
    assert largest.ByteSize() == 4 * MIB
    assert stub.UnaryCall(largest).payload == payload(1)
    largest.payload.body += b"x"
    assert failure(stub.UnaryCall, largest).code() == StatusCode.RESOURCE_EXHAUSTED


def test_compression_is_refused_by_name(stub):
    request = messages.SimpleRequest(payload=payload(1000))
    error = failure(stub.UnaryCall, request, compression=grpc.Compression.Gzip)
    assert error.code() == StatusCode.UNIMPLEMENTED
    assert "gzip" in error.details()


def test_calls_beyond_the_limit_of_a_connection_wait_their_turn(stub):
    stub.EmptyCall(messages.Empty())
    calls = [stub.UnaryCall.future(messages.SimpleRequest(response_size=n)) for n in range(1500)]
    assert [len(call.result().payload.body) for call in calls] == list(range(1500))


def test_a_draining_server_finishes_its_calls_and_takes_no_more(server, stub, requests):
    call = stub.FullDuplexCall(iter(requests.get, None))
    requests.put(ask_for(1))
    next(call)

    server.terminate()
    assert failure(observe_until, stub, lambda seen: False).code() == StatusCode.UNAVAILABLE

    requests.put(ask_for(2))
    requests.put(None)
    assert [response.payload for response in call] == [payload(2)]
    assert server.wait(PATIENCE_S) == 0
