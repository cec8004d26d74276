"""The engine reports how a guest ended, even if libvirt's events do not reach it."""
import contextlib
import ctypes
import os
import pathlib

from harness import wait_for

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207
WAIT_FOR_THREADS = 0x40000000  # __WALL


def ptrace(request, thread):
    libc = ctypes.CDLL(None, use_errno=True)
    assert libc.ptrace(request, thread, None, None) == 0, os.strerror(ctypes.get_errno())


@contextlib.contextmanager
def events_held_up(engine_pid):
    """Stops the one thread that delivers libvirt's events. The rest of the engine runs on."""
    [thread] = [int(name.parent.name)
                for name in pathlib.Path(f"/proc/{engine_pid}/task").glob("*/comm")
                if thread_name(name) == "libvirt-events"]
    ptrace(PTRACE_SEIZE, thread)
    ptrace(PTRACE_INTERRUPT, thread)
    os.waitpid(thread, WAIT_FOR_THREADS)
    try:
        yield
    finally:
        ptrace(PTRACE_DETACH, thread)


def thread_name(path):
    """None for a thread that has just ended."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return path.read_text().strip()
    return None


def test_a_panic_is_reported_without_libvirts_events(tine, vm):
    vm.remove_init()

    with events_held_up(tine.engine_pid()):
        crash = vm.exec("echo c > /proc/sysrq-trigger", status=125)

    assert "panicked" in crash.stderr
    wait_for(lambda: vm.state() == "failed")
    assert "panicked" in vm.inspect()["failure"]
