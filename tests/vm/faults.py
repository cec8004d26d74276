"""The test's side of the fault points of cow-store/base/fault.h.

Run as a program, it takes the $TINE_FAULT_LOG of a run of all tests, and names the points that no
test used."""
import contextlib
import fcntl
import os
import pathlib
import re
import sys

from harness import CHECKOUT, await_exit, wait_for

SOURCE_FOLDERS = ("cow-store", "snapshot", "images", "engine", "grpc-api")


def declared_points():
    """Each point in the sources, and whether its step can be made to fail."""
    call = re.compile(r'\bfault_(point|check)\("([^"]+)"')
    return {name: kind == "check"
            for folder in SOURCE_FOLDERS for path in (CHECKOUT / folder).rglob("*.c")
            for kind, name in call.findall(path.read_text())}


def unused_points(log):
    """`log` has a line "POINT ACTION" for each action that a process took."""
    actions = {}
    for point, action in map(str.split, log.splitlines()):
        actions.setdefault(point, set()).add(action)
    for point, can_fail in sorted(declared_points().items()):
        if point not in actions:
            yield f"no test stops a process at {point}"
        elif can_fail and actions[point].isdisjoint({"fail", "full"}):
            yield f"no test makes {point} fail"


class Faults:
    """The points of the processes that were started with `environment`."""

    def __init__(self, folder):
        self.folder = pathlib.Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.environment = {"TINE_FAULTS": str(self.folder)}

    def arm(self, point, action):
        """`action` is kill, fail, full or wait, and then perhaps a count or "always"."""
        self.release(point)
        draft = self.folder / "draft"
        draft.write_text(action)
        draft.rename(self.folder / point)

    def fired(self, point):
        return (self.folder / f"{point}.fired").exists()

    def await_fired(self, point):
        wait_for(lambda: self.fired(point))

    def disarm(self, point):
        """For an action that is taken once. Returns the process that took it, if any did."""
        lock = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            (self.folder / point).unlink()
            return None
        except FileNotFoundError:
            self.await_fired(point)
            return int(wait_for((self.folder / f"{point}.fired").read_text))
        finally:
            os.close(lock)

    def release(self, point):
        """Disarms the point, and lets go whoever waits at it."""
        for name in (point, f"{point}.fired"):
            (self.folder / name).unlink(missing_ok=True)

    @contextlib.contextmanager
    def armed(self, point, action):
        self.arm(point, action)
        try:
            yield
            if action.startswith("kill") and self.fired(point):
                # A client can see its connection end while the engine's socket still accepts.
                await_exit(int((self.folder / f"{point}.fired").read_text()))
        finally:
            self.release(point)

    def take_reached(self):
        """The points passed since the last call, in the order in which they first were."""
        marks = sorted(self.folder.glob("*.reached"), key=lambda mark: mark.stat().st_mtime_ns)
        for mark in marks:
            mark.unlink()
        return [mark.stem for mark in marks]


if __name__ == "__main__":
    sys.exit("\n".join(unused_points(pathlib.Path(sys.argv[1]).read_text())) or 0)
