"""The shapes that a call takes: one answer, an answer after progress, or a stream."""
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, Protocol, TypeVar

from .. import types
from .._arguments import Callback, Duration, duration_ms
from .._call import Call, Channel, Outbox, required
from .._codec import Method, Request, Response
from .._errors import FailedPreconditionError
from ._waiting import notify, wait

CLOSE_TIMEOUT_S = 60

T = TypeVar("T")
AnyStream = TypeVar("AnyStream", bound="Stream[Any]")


class Report(Protocol):
    @property
    def progress(self) -> types.Progress | None: ...


AnyReport = TypeVar("AnyReport", bound=Report)


class Stream(Generic[T]):
    """What a call yields, as it comes. To close it, drop it or interrupt a read ends the call.

    Only `close` waits for what was written, as a `with` block does that ends without an exception.
    """

    def __init__(self, call: Call[Any, Any], items: Iterator[T]) -> None:
        self._call = call
        self._items = items

    def __aiter__(self: AnyStream) -> AnyStream:
        return self

    async def __anext__(self) -> T:
        item = await self.read()
        if item is None:
            raise StopAsyncIteration
        return item

    async def __aenter__(self: AnyStream) -> AnyStream:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await (self.abort() if kind else self.close())

    async def read(self) -> T | None:
        """The next item, or None at the end."""
        return await wait(lambda: next(self._items, None), self._call.cancel)

    async def close(self, *, timeout: Duration | None = CLOSE_TIMEOUT_S) -> None:
        """Returns once the guest has all that was written, and raises if it does not get it."""
        timeout_ms = duration_ms(timeout)
        await wait(lambda: self._call.close(timeout_ms), self._call.cancel)

    async def abort(self) -> None:
        """Ends the call at once, and drops what is still on its way."""
        self._call.cancel()

    async def _send(self, outbox: Outbox[Request] | None, requests: Iterable[Request]) -> None:
        sent = (outbox.put(request) if outbox else False for request in requests)
        if not await wait(lambda: all(sent), self._call.cancel):
            raise FailedPreconditionError("this stream has ended, or takes no input")


async def ask(channel: Channel, method: Method[Request, Response], request: Request) -> Response:
    return await finish(Call(channel, method, request))


async def finish(call: Call[Request, Response]) -> Response:
    return await wait(call.result, call.cancel)


async def begin(call: Call[Request, Response]) -> Response:
    """The first response."""
    return required(await wait(call.read, call.cancel))


async def consume(call: Call[Request, Response], reader: Callable[[Iterator[Response]], T]) -> T:
    """`reader` may block."""
    return await wait(lambda: reader(call), call.cancel)


async def follow(call: Call[Request, AnyReport], on_progress: Callback[types.Progress]
                 ) -> AnyReport:
    """The last response."""
    last = None
    async with Stream(call, call) as reports:
        async for last in reports:
            await notify(on_progress, last.progress)
    return required(last)
