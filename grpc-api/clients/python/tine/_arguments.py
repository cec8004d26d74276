"""From what is convenient to pass, to what the API takes."""
import datetime
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Literal, Protocol, TypeVar

from . import types
from ._errors import InvalidArgumentError

T = TypeVar("T")


class Identified(Protocol):
    @property
    def id(self) -> str: ...


Reference = str | Identified
Size = int | str
Count = int | Literal["off"]
Duration = float | str | datetime.timedelta
Path = str | os.PathLike[str]
Command = str | Sequence[str]
Words = str | Iterable[str]
Pairs = Mapping[str, str] | None
Callback = Callable[[T], object] | None

_NUMBER = r"(\d+(?:\.\d+)?)"
_UNITS_MS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}


def reference(target: Reference) -> str:
    return target if isinstance(target, str) else target.id


def words(given: Words) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def pairs(given: Pairs) -> dict[str, str]:
    return dict(given or {})


def argv(command: Command) -> list[str]:
    return ["sh", "-c", command] if isinstance(command, str) else list(map(os.fspath, command))


def binary(data: str | bytes) -> bytes:
    return data.encode() if isinstance(data, str) else bytes(memoryview(data))


def size_bytes(size: Size | None) -> int:
    """None gives 0, which the API reads as its default."""
    if size is None:
        return 0
    if isinstance(size, str):
        if match := re.fullmatch(_NUMBER + r"(?:([KMGTPE])(?:I?B)?|B?)", size.upper()):
            amount = math.ceil(Fraction(match[1]) * 1024 ** " KMGTPE".index(match[2] or " "))
            if amount > 0 and (match[2] or "." not in size):
                return int(amount)
    elif isinstance(size, int) and size > 0:
        return size
    raise InvalidArgumentError(f"{size!r} is not a size such as '512M', or a count of bytes")


def duration_ms(duration: Duration | None) -> int:
    """None gives 0, which the API reads as no limit. So a duration of 0 is refused."""
    if duration is None:
        return 0
    amount = Fraction(0)
    if isinstance(duration, datetime.timedelta):
        amount = Fraction(duration // datetime.timedelta(microseconds=1), 1000)
    elif isinstance(duration, str):
        text = duration + "s" if re.fullmatch(_NUMBER, duration) else duration
        if match := re.fullmatch("".join(f"(?:{_NUMBER}{unit})?" for unit in _UNITS_MS), text):
            for number, unit_ms in zip(match.groups("0"), _UNITS_MS.values()):
                amount += Fraction(number) * unit_ms
    elif math.isfinite(duration):
        amount = Fraction(str(float(duration))) * 1000
    if amount <= 0:
        raise InvalidArgumentError(
            f"{duration!r} is not a duration such as '1h30m', or a number of seconds above 0")
    return math.ceil(amount)


def policy(allow: Words, secrets: Words, pcap: bool = False) -> types.Policy:
    return types.Policy(allow=words(allow), secrets=words(secrets), pcap=pcap)


def start(vm: str, command: Command, timeout: Duration | None, env: Pairs, cwd: str, user: str,
          stdin: bool, terminal: tuple[int, int] | None, detach: bool = False) -> types.Start:
    size = types.TerminalSize(rows=terminal[0], columns=terminal[1]) if terminal else None
    return types.Start(vm=vm, command=argv(command), timeout_ms=duration_ms(timeout),
                       environment=pairs(env), directory=cwd, user=user, stdin=stdin,
                       terminal=size, detach=detach)


def branch_options(jobs: int, timeout: Duration | None, env: Pairs, cwd: str, user: str,
                   added: types.Policy, no_network: bool) -> types.BranchOptions:
    return types.BranchOptions(jobs=jobs, timeout_ms=duration_ms(timeout), environment=pairs(env),
                               directory=cwd, user=user, policy=added, no_network=no_network)


def schedule(keep_last: Count | None, **durations: Duration | None
             ) -> tuple[types.Schedule, list[str]]:
    """What to set, and the names of the fields that are to be "off"."""
    given = {f"{name}_ms": duration for name, duration in durations.items()}
    fields = {name: duration_ms(value) for name, value in given.items() if value != "off"}
    cleared = [name for name in given if name not in fields]
    if keep_last == "off":
        cleared.append("keep_last")
    elif isinstance(keep_last, int) and keep_last > 0:
        fields["keep_last"] = keep_last
    elif keep_last is not None:
        raise InvalidArgumentError(f"keep_last must be above 0, or 'off', and not {keep_last!r}")
    return types.Schedule(**fields), cleared
