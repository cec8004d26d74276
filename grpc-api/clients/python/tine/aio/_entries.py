"""What a home keeps. VMs and snapshots, which can run, are in _vms."""
from typing import Any, Generic, Protocol, TypeVar

from .. import _rpc, types
from .._arguments import Callback
from .._call import Call, Channel, required
from .._output import Decoder
from ._processes import show
from ._streams import Stream, ask
from ._waiting import notify


class Described(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def name(self) -> str: ...


Info = TypeVar("Info", bound=Described)
Event = TypeVar("Event", types.RecordEvent, types.ReplayEvent)


class Entry(Generic[Info]):
    """It refers to its resource by id, so it is not affected if the name is given to another."""

    _kind: types.Kind

    def __init__(self, channel: Channel, info: Info) -> None:
        self._channel = channel
        self.id = info.id
        self.name = info.name
        self.info = info
        """As the engine last described it to this object. `refresh` asks again."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Entry) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)

    async def refresh(self) -> Info:
        found = await ask(self._channel, _rpc.Vms.Inspect, types.InspectRequest(reference=self.id))
        self.info = required(getattr(found, self._kind))
        return self.info

    async def remove(self) -> None:
        """Even a VM that is running. What was made from it stays."""
        request = types.RemoveRequest(reference=self.id, force=True)
        await ask(self._channel, _rpc.Vms.Remove, request)


class Image(Entry[types.Image]):
    _kind = "image"


class Recording(Entry[types.Recording]):
    _kind = "recording"

    async def replay(self, *, snapshot: str = "", gdb_port: int | None = None,
                     on_stdout: Callback[str] = None, on_stderr: Callback[str] = None,
                     on_debugger: Callback[str] = None,
                     on_progress: Callback[types.Progress] = None) -> types.ReplayResult:
        """Executes it again. A divergence is no exception: see the result's `exact`.

        With `gdb_port`, where 0 picks one, it waits for GDB at the address given to `on_debugger`.
        """
        call = Call(self._channel, _rpc.Recordings.Replay, types.ReplayRequest(
            recording=self.id, snapshot=snapshot, debug=gdb_port is not None,
            debugger_port=gdb_port or 0))
        return required((await relay(call, on_stdout, on_stderr, on_progress, on_debugger)).result)


async def relay(call: Call[Any, Event], on_stdout: Callback[str], on_stderr: Callback[str],
                on_progress: Callback[types.Progress], on_debugger: Callback[str] = None) -> Event:
    """Passes on what a recorded run reports, and returns its last event."""
    decoder = Decoder()
    event: Event | None = None
    async with Stream(call, call) as events:
        async for event in events:
            await notify(on_progress, event.progress)
            await notify(on_debugger, getattr(event, "debugger_address", None))
            if event.output:
                await show(decoder.decode(event.output), on_stdout, on_stderr)
    for piece in decoder.finish():
        await show(piece, on_stdout, on_stderr)
    return required(event)
