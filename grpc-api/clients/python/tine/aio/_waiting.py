"""How the asyncio client waits. This is the only file that the blocking client does not share."""
import asyncio
import concurrent.futures
import inspect
import threading
from collections.abc import Callable
from typing import TypeVar

from .._arguments import Callback

T = TypeVar("T")


async def wait(work: Callable[[], T], interrupt: Callable[[], None] = lambda: None) -> T:
    """Runs `work` off the loop. If that fails or the task is cancelled, calls `interrupt`.

    It has a thread of its own: in a pool, calls that wait for hours would hold up the others.
    """
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    done = asyncio.wrap_future(outcome)
    threading.Thread(target=run, name="tine", daemon=True).start()
    try:
        await asyncio.wait([done])
        return done.result()
    except asyncio.CancelledError:
        interrupt()
        done.add_done_callback(asyncio.Future.exception)
        await asyncio.wait([done])  # so that it has cleaned up
        raise
    except BaseException:
        interrupt()
        raise


async def notify(callback: Callback[T], value: T | None) -> None:
    if callback and value is not None and inspect.isawaitable(result := callback(value)):
        await result
