"""Streams into a VM that go both ways: a TCP connection, the console, and a browser's page."""
import itertools
from collections.abc import Iterator

from .. import _rpc, types
from .._call import Call, Channel, Outbox
from .._local import streams
from ._streams import Stream


class _ConnectCall(Call[types.ConnectRequest, types.ConnectResponse]):
    written_bytes = 0

    def confirms(self, response: types.ConnectResponse) -> bool:
        return response.delivered_bytes >= max(self.written_bytes, 1)


class Connection(Stream[bytes]):
    """A TCP connection to the guest. Reading ends when the guest will send no more.

    `abort` resets it, so that the guest does not take a part for the whole.
    """

    def __init__(self, channel: Channel, first: types.ConnectRequest) -> None:
        self._outbox: Outbox[types.ConnectRequest] = Outbox()
        self._connect = call = _ConnectCall(channel, _rpc.Ports.Connect, first, self._outbox)
        before_end = itertools.takewhile(lambda piece: piece.data or not piece.eof, call)
        super().__init__(call, (piece.data for piece in before_end if piece.data))

    async def write(self, data: str | bytes) -> None:
        def requests() -> Iterator[types.ConnectRequest]:
            for chunk in streams.split(data):
                yield types.ConnectRequest(data=chunk)
                self._connect.written_bytes += len(chunk)  # it has been taken

        await self._send(self._outbox, requests())

    async def write_eof(self) -> None:
        self._outbox.close()


class Console(Stream[bytes]):
    """The serial console. It takes input only if it is followed."""

    def __init__(self, channel: Channel, first: types.ConsoleRequest) -> None:
        self._outbox: Outbox[types.ConsoleRequest] | None = Outbox() if first.follow else None
        call = Call(channel, _rpc.Vms.Console, first, self._outbox)
        super().__init__(call, (piece.data for piece in call))

    async def write(self, keys: str | bytes) -> None:
        await self._send(self._outbox, (types.ConsoleRequest(input=k) for k in streams.split(keys)))


class View(Stream[types.ViewEvent]):
    """A browser's page as it changes. Input is dropped until the first event has come."""

    def __init__(self, channel: Channel, first: types.ViewRequest) -> None:
        self._outbox: Outbox[types.ViewRequest] = Outbox()
        call = Call(channel, _rpc.Browser.View, first, self._outbox)
        super().__init__(call, call)

    async def show(self, page: str) -> None:
        """Moves to the page with this id, or this in its address or title."""
        await self._input(types.ViewRequest(page=page))

    async def navigate(self, url: str) -> None:
        await self._input(types.ViewRequest(navigate=url))

    async def go(self, steps: int) -> None:
        """-1 is back, 1 is forward, and 0 reloads."""
        await self._input(types.ViewRequest(go=steps))

    async def mouse(self, event: types.MouseInput) -> None:
        await self._input(types.ViewRequest(mouse=event))

    async def key(self, event: types.KeyInput) -> None:
        await self._input(types.ViewRequest(key=event))

    async def paste(self, text: str) -> None:
        await self._input(types.ViewRequest(text=text))

    async def answer(self, accept: bool, text: str = "") -> None:
        """Answers the page's dialog."""
        await self._input(types.ViewRequest(answer=types.DialogAnswer(accept=accept, text=text)))

    async def _input(self, request: types.ViewRequest) -> None:
        await self._send(self._outbox, [request])
