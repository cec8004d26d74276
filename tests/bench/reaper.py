"""A parent for the benchmark that reaps orphans at once.

libvirt waits until a QEMU that it has ended is gone. Under an init that reaps late, as in many
containers, that would add seconds to every stock save. Tine's engine is such a parent to its own.
"""
import ctypes
import os
import signal
import sys

PR_SET_CHILD_SUBREAPER = 36


def continue_under_reaper() -> None:
    """Returns in a child, which SIGTERM and SIGHUP interrupt as Ctrl-C does. Call it before any
    thread starts."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    child = os.fork()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, (lambda *_: os.kill(child, signal.SIGINT)) if child else _interrupt)
    while child:
        pid, status = os.wait()
        if pid == child:
            sys.exit(os.waitstatus_to_exitcode(status))


def _interrupt(*_: object) -> None:
    """Only once, so that nothing cuts the cleaning up short."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt
