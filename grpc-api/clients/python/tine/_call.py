"""Calls to an engine. All that is here blocks, and any thread may cancel it.

Both clients are built on it. grpc.aio would tie a client to one event loop, and it can lose the
status of a call that ends while it is still sending, as a command does that leaves input unread.
"""
import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic

import grpc

from . import _errors
from ._address import Link, Local, Remote
from ._codec import Method, Request, Response

_ERRORS = {
    "ALREADY_EXISTS": _errors.AlreadyExistsError,
    "CANCELLED": _errors.CancelledError,
    "DATA_LOSS": _errors.DataLossError,
    "DEADLINE_EXCEEDED": _errors.DeadlineExceededError,
    "FAILED_PRECONDITION": _errors.FailedPreconditionError,
    "INVALID_ARGUMENT": _errors.InvalidArgumentError,
    "NOT_FOUND": _errors.NotFoundError,
    "PERMISSION_DENIED": _errors.PermissionDeniedError,
    "RESOURCE_EXHAUSTED": _errors.ResourceExhaustedError,
    "UNAUTHENTICATED": _errors.UnauthenticatedError,
    "UNAVAILABLE": _errors.UnavailableError,
    "UNIMPLEMENTED": _errors.UnimplementedError,
}


class Channel:
    """Connects when it is first needed, and again after the engine has gone."""

    def __init__(self, locate: Callable[[], Local | Remote]) -> None:
        self._locate = functools.cache(locate)
        self._calls: weakref.WeakSet[Call[Any, Any]] = weakref.WeakSet()
        self._link: Link | None = None
        self._lock = threading.Lock()

    def link(self, call: "Call[Any, Any]", may_start: bool) -> Link:
        with self._lock:
            self._link = link = self._locate().link(self._link, may_start)
            self._calls.add(call)
            return link

    def forget_link(self) -> None:
        with self._lock:
            self._link = None

    def close(self) -> None:
        with self._lock:
            self._link = None
            for call in list(self._calls):
                call.cancel()


class Outbox(Generic[Request]):
    """Requests that are made while a call runs. It holds one, so a sender feels flow control."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._held: list[Request] = []
        self._closed = False
        self.was_used = False

    def put(self, request: Request) -> bool:
        """False if it is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._closed or not self._held)
            if not self._closed:
                self._held.append(request)
                self.was_used = True
                self._changed.notify_all()
            return not self._closed

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def __iter__(self) -> Iterator[Request]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self._held)
                if not self._held:
                    return
                request = self._held.pop()
                self._changed.notify_all()
            yield request


class _Control:
    """What a Call shares with its sending thread, so that the thread holds no reference to it."""

    def __init__(self, outbox: Outbox[Any] | None) -> None:
        self.lock = threading.RLock()  # the garbage collector may cancel on a thread that holds it
        self.outbox = outbox
        self.rpc: Any = None
        self.cancelled = False
        self.failure: Exception | None = None

    def cancel(self) -> None:
        with self.lock:
            self.cancelled = True
            if self.rpc is not None:
                self.rpc.cancel()
        if self.outbox:
            self.outbox.close()

    def fail(self, failure: Exception) -> None:
        self.failure = failure
        self.cancel()

    def guard(self, requests: Iterator[bytes]) -> Iterator[bytes]:
        """Cancels the call if `requests` raises, so that the engine does not see a normal end."""
        try:
            yield from requests
        except Exception as failure:
            self.fail(failure)


class Call(Generic[Request, Response]):
    """An iterator of responses. It begins when the first is asked for, and is cancelled if dropped.

    `more` has the requests after the first, and is read on another thread.
    """

    def __init__(self, channel: Channel, method: Method[Request, Response], request: Request,
                 more: Iterable[Request] | None = None, *, timeout_ms: int = 0,
                 may_start: bool = True) -> None:
        self._control = _Control(more if isinstance(more, Outbox) else None)
        self._channel = channel
        self._method = method
        self._first = method.encode(request)
        self._more = more
        self._timeout_s = timeout_ms / 1000 or None
        self._may_start = may_start
        self._link: Link | None = None
        self._reading = threading.Lock()  # `close` may read beside another thread
        self._closing = False
        self._settled = False  # the requests have arrived, or a reader has been told of the end

    def __del__(self) -> None:
        self.cancel()

    def cancel(self) -> None:
        self._control.cancel()

    def begin(self) -> None:
        if self._link:
            return
        link = self._channel.link(self, self._may_start)
        control, path = self._control, self._method.path
        options = {"metadata": link.metadata, "timeout": self._timeout_s}
        with control.lock:
            if control.cancelled:
                raise _errors.CancelledError("the call was cancelled")
            # On the wire a single response is a stream of one, so two kinds of stub are enough.
            if self._more is None:
                self._stub = link.channel.unary_stream(path)
                control.rpc = self._stub(self._first, **options)
            else:
                requests = itertools.chain([self._first], map(self._method.encode, self._more))
                self._stub = link.channel.stream_stream(path)
                control.rpc = self._stub(control.guard(requests), **options)
            self._link = link
        if control.outbox and not control.rpc.add_callback(control.outbox.close):
            control.outbox.close()

    def __iter__(self) -> Iterator[Response]:
        return self

    def __next__(self) -> Response:
        self.begin()
        with self._reading:
            try:
                response = self._method.decode(next(self._control.rpc))
            except StopIteration:
                self._settled = True
                raise
            except grpc.RpcError as error:
                self._settled |= not self._control.cancelled
                failure = self._control.failure or self._explain(error.code().name, error.details())
            else:
                self._settled |= self.confirms(response)
                if self._settled and self._closing:
                    self.cancel()
                return response
        raise failure

    def confirms(self, response: Response) -> bool:
        """Whether it says that all requests have arrived, as the call's end with OK does."""
        return False

    def close(self, timeout_ms: int) -> None:
        """Ends the call once all that its outbox took has arrived, and drops the responses."""
        control = self._control
        self._closing = True
        if control.outbox and control.outbox.was_used and not control.cancelled:
            control.outbox.close()
            timer = threading.Timer(timeout_ms / 1000, control.fail, [_errors.DeadlineExceededError(
                "the guest has not taken all that was written, and the rest was dropped")])
            if timeout_ms:
                timer.start()
            try:
                while not self._settled:
                    self.read()
            except _errors.TineError:
                if not (self._settled and control.cancelled):  # not our own cancel, once settled
                    raise
            finally:
                timer.cancel()
        self.cancel()

    def read(self) -> Response | None:
        return next(self, None)

    def result(self) -> Response:
        """The last response."""
        last = None
        for last in self:
            pass
        return required(last)

    def _explain(self, code: str, text: str) -> _errors.TineError:
        if code == "UNAVAILABLE":
            self._channel.forget_link()
        if self._control.cancelled:
            text = "the call was cancelled"
        return _ERRORS.get(code, _errors.TineError)(text or f"the call failed with {code}")


def required(answer: Response | None) -> Response:
    if answer is None:
        raise _errors.ProtocolError("the engine ended the call without its answer")
    return answer
