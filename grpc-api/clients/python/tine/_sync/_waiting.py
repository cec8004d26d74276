"""How the blocking client waits. The rest of this folder is generated from ../aio."""
from collections.abc import Callable
from typing import TypeVar

from .._arguments import Callback

T = TypeVar("T")


def wait(work: Callable[[], T], interrupt: Callable[[], None] = lambda: None) -> T:
    try:
        return work()
    except BaseException:
        interrupt()
        raise


def notify(callback: Callback[T], value: T | None) -> None:
    if callback and value is not None:
        callback(value)
