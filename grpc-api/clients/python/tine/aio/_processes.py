"""Programs in a VM."""
import contextlib
from collections.abc import Callable
from typing import IO, Any

from .. import _rpc, types
from .._arguments import Callback, Duration, Size, duration_ms, size_bytes
from .._call import Call, Channel, Outbox, required
from .._errors import CommandError, CommandTimeoutError, FailedPreconditionError, TineError
from .._local import streams
from .._output import ExecResult, Output, Transcript, explain_failure
from ._streams import CLOSE_TIMEOUT_S, Stream, ask, begin, finish
from ._waiting import notify

Stdin = str | bytes | IO[bytes]

MAX_OUTPUT = "64M"


class Process:
    """It belongs to the guest, so it carries over suspend and resume, and each fork has it too."""

    def __init__(self, channel: Channel, vm_id: str, info: types.Process) -> None:
        self._channel = channel
        self._vm_id = vm_id
        self.id = info.id
        self.info = info

    def __repr__(self) -> str:
        return f"<Process {self.id} {self.info.command}>"

    async def wait(self, *, timeout: Duration | None = None, check: bool = False) -> ExecResult:
        """With the output that the guest still keeps. Past `timeout`, the process runs on."""
        request = types.WaitRequest(vm=self._vm_id, id=self.id)
        self.info = await finish(
            Call(self._channel, _rpc.Processes.Wait, request, timeout_ms=duration_ms(timeout)))
        return await (await self.attach()).wait(check=check)

    async def kill(self, signal: int = 9) -> None:
        """Signals it and all that it started. The number is Linux's."""
        request = types.KillRequest(vm=self._vm_id, id=self.id, signal=signal)
        await ask(self._channel, _rpc.Processes.Kill, request)

    async def attach(self, *, offset: int = 0, follow: bool = True,
                     max_output: Size = MAX_OUTPUT) -> "Attachment":
        """Its output from `offset` on and, with `follow`, its stdin. Closing leaves it running."""
        transcript = Transcript(size_bytes(max_output), offset)
        attach = types.Attach(vm=self._vm_id, id=self.id, offset=offset, follow=follow,
                              until_input_ends=follow)
        outbox: Outbox[types.AttachRequest] | None = Outbox() if follow else None
        first = types.AttachRequest(attach=attach)
        call = Call(self._channel, _rpc.Processes.Attach, first, outbox)
        self.info = required((await begin(call)).started)
        return Attachment(self, call, transcript, outbox, types.AttachRequest)


class Attachment(Stream[Output]):
    """A process's output as it comes, and the way to its stdin."""

    def __init__(self, process: Process, call: Call[Any, types.ProcessEvent],
                 transcript: Transcript, outbox: Outbox[Any] | None,
                 request: Callable[..., object]) -> None:
        super().__init__(call, transcript.follow(call))
        self.process = process
        self._transcript = transcript
        self._outbox = outbox
        self._request = request

    @property
    def offset(self) -> int:
        """Where `Process.attach` would go on from."""
        return self._transcript.offset

    async def write(self, data: str | bytes) -> None:
        """Like a pipe, this waits for a process that is not reading."""
        await self._input(*(types.Input(stdin=chunk) for chunk in streams.split(data)))

    async def close_stdin(self) -> None:
        await self._input(types.Input(close_stdin=True))

    async def close(self, *, timeout: Duration | None = CLOSE_TIMEOUT_S) -> None:
        """From `stream`, this kills the command. From `attach`, it delivers what was written."""
        is_exec = self._request is types.ExecRequest
        await (self.abort() if is_exec else super().close(timeout=timeout))

    async def resize(self, rows: int, columns: int) -> None:
        await self._input(types.Input(resize=types.TerminalSize(rows=rows, columns=columns)))

    async def wait(self, *, check: bool = False, on_stdout: Callback[str] = None,
                   on_stderr: Callback[str] = None) -> ExecResult:
        """Reads to the end. The result also has the output that was read before."""
        async with self:
            async for piece in self:
                await show(piece, on_stdout, on_stderr)
        if not (ending := self._transcript.exit):
            raise FailedPreconditionError(f"process {self.process.id} was not followed to its end")
        result = self._transcript.result(ending, await self._denials())
        if ending.timed_out or (check and ending.status):
            kind = CommandTimeoutError if ending.timed_out else CommandError
            raise kind(explain_failure(self.process.info.command, ending.timed_out, result), result)
        return result

    async def _input(self, *inputs: types.Input) -> None:
        await self._send(self._outbox, [self._request(input=each) for each in inputs])

    async def _denials(self) -> list[types.Event]:
        """Errors are ignored here, so that the command's own result still reaches the caller."""
        request = types.ListDenialsRequest(vm=self.process._vm_id, process_id=self.process.id)
        with contextlib.suppress(TineError):
            return (await ask(self.process._channel, _rpc.Audit.ListDenials, request)).events
        return []


async def execute(channel: Channel, start: types.Start, stdin: Stdin | bool | None,
                  max_output: Size) -> Attachment:
    transcript = Transcript(size_bytes(max_output))
    outbox: Outbox[types.ExecRequest] | None = Outbox() if stdin is True else None
    fed = None
    if stdin and stdin is not True:
        chunks = streams.split(stdin) if isinstance(stdin, (str, bytes)) else streams.read(stdin)
        fed = (types.ExecRequest(input=types.Input(stdin=chunk)) for chunk in chunks)
    call = Call(channel, _rpc.Processes.Exec, types.ExecRequest(start=start), outbox or fed)
    process = Process(channel, start.vm, required((await begin(call)).started))
    return Attachment(process, call, transcript, outbox, types.ExecRequest)


async def show(piece: Output, on_stdout: Callback[str], on_stderr: Callback[str]) -> None:
    await notify(on_stderr if piece.stderr else on_stdout, piece.text or None)
