"""What every part of the benchmark uses."""
import os
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]
BUILD = Path(os.environ.get("TINE_BUILD", CHECKOUT / "build")).resolve()
MIB = 1 << 20
GIB = 1 << 30

# Only keeps a hang from lasting.
TIMEOUT_S = 900

T = TypeVar("T")


class BenchError(Exception):
    """A measurement cannot be made, or what it measured does not work."""


def timed(action: Callable[[], T]) -> tuple[float, T]:
    """The milliseconds that `action` took, and its result."""
    started_s = time.perf_counter()
    result = action()
    return (time.perf_counter() - started_s) * 1000, result


def wait_for(what: str, condition: Callable[[], T | None]) -> T:
    """The first true value of `condition()`. It asks seldom, since asking takes a guest's CPU."""
    deadline_s = time.monotonic() + TIMEOUT_S
    while not (value := condition()):
        if time.monotonic() > deadline_s:
            raise BenchError(f"gave up waiting for {what}")
        time.sleep(1)
    return value


def run_program(*argv: object, environment: Mapping[str, str] | None = None) -> str:
    """Runs a program on the host, and returns its output."""
    result = subprocess.run([str(word) for word in argv], env=environment, text=True,
                            stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT_S)
    if result.returncode != 0:
        raise BenchError(f"{argv[0]} failed: {result.stderr.strip()}")
    return result.stdout


def write_back(path: Path) -> None:
    """Leaves the host nothing to write to this file system in a timed moment."""
    run_program("sync", "--file-system", path)


def copy(*paths: Path) -> None:
    """Copies to the last path."""
    run_program("cp", "--recursive", "--sparse=always", *paths)
    write_back(paths[-1])
