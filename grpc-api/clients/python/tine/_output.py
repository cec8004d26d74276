"""What a command wrote, and how it ended."""
import codecs
import dataclasses
import functools
import shlex
from collections.abc import Iterable, Iterator

from . import types


@dataclasses.dataclass(frozen=True, kw_only=True)
class Output:
    """A piece of a command's output."""

    data: bytes
    text: str
    """`data` as UTF-8. A character that is split between pieces comes with the later one."""
    stderr: bool
    """Otherwise it is stdout."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExecResult:
    """A command that has ended."""

    exit_code: int
    """As a shell reports it: 128 plus the number of a signal, or 127 for no such command."""
    signal: int
    """The signal that ended it, or 0."""
    stdout_bytes: bytes
    stderr_bytes: bytes
    dropped_bytes: int
    """How much earlier output is not kept here."""
    denials: list[types.Event]
    """The latest look-ups, connections and secrets that the VM was denied while it ran."""

    @functools.cached_property
    def stdout(self) -> str:
        """With U+FFFD for what is not UTF-8."""
        return self.stdout_bytes.decode(errors="replace")

    @functools.cached_property
    def stderr(self) -> str:
        """With U+FFFD for what is not UTF-8."""
        return self.stderr_bytes.decode(errors="replace")


class Decoder:
    """Gives each piece its text."""

    def __init__(self) -> None:
        self._decoders = [codecs.getincrementaldecoder("utf-8")("replace") for _ in range(2)]

    def decode(self, piece: types.Output) -> Output:
        text = self._decoders[piece.stderr].decode(piece.data)
        return Output(data=piece.data, text=text, stderr=piece.stderr)

    def finish(self) -> list[Output]:
        """The replacement for a last character that was cut short, if there is one."""
        rests = enumerate(decoder.decode(b"", final=True) for decoder in self._decoders)
        return [Output(data=b"", text=text, stderr=bool(index)) for index, text in rests if text]


class _Tail:
    """The end of a stream, since a guest can write more than this host has memory."""

    def __init__(self, max_bytes: int) -> None:
        self.data = bytearray()
        self.dropped_bytes = 0
        self._max_bytes = max_bytes

    def add(self, data: bytes) -> None:
        self.data += data
        excess = max(len(self.data) - self._max_bytes, 0)
        del self.data[:excess]
        self.dropped_bytes += excess


class Transcript:
    """What the events of a process have said so far."""

    def __init__(self, max_bytes: int, offset: int = 0) -> None:
        self.offset = offset
        self.exit: types.Exit | None = None
        self._tails = _Tail(max_bytes), _Tail(max_bytes)
        self._lost_bytes = 0

    def follow(self, events: Iterable[types.ProcessEvent]) -> Iterator[Output]:
        decoder = Decoder()
        for event in events:
            self.exit = event.exit
            if event.dropped:
                self._lost_bytes += event.dropped.size_bytes
                self.offset = event.dropped.offset + event.dropped.size_bytes
            elif event.output:
                self._tails[event.output.stderr].add(event.output.data)
                self.offset = event.output.offset + len(event.output.data)
                yield decoder.decode(event.output)
        yield from decoder.finish()

    def result(self, ending: types.Exit, denials: list[types.Event]) -> ExecResult:
        stdout, stderr = self._tails
        return ExecResult(
            exit_code=ending.status, signal=ending.signal, denials=denials,
            stdout_bytes=bytes(stdout.data), stderr_bytes=bytes(stderr.data),
            dropped_bytes=self._lost_bytes + stdout.dropped_bytes + stderr.dropped_bytes)


def command_line(command: list[str]) -> str:
    return command[2] if command[:-1] == ["sh", "-c"] else shlex.join(command)


def explain_failure(command: list[str], timed_out: bool, result: ExecResult) -> str:
    """One line. What comes from the guest is quoted, since it may hold control characters."""
    fate = "timed out" if timed_out else f"exited with {result.exit_code}"
    text = f"{command_line(command)[:200]!r} {fate}"
    if last_words := result.stderr.strip().rpartition("\n")[2]:
        text += f": {last_words[-200:]!r}"
    if not result.denials:
        return text
    last = result.denials[-1]
    if last.connection and last.connection.error:
        text += f"; a connection failed on the host: {last.connection.error!r}"
    elif denied := last.lookup or last.connection:
        text += f"; the VM was denied what allow={denied.rule!r} would permit"
    elif refused := last.secret_refused:
        text += f"; the VM was denied what secrets={refused.binding!r} would permit"
    return text
