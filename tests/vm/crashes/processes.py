"""The processes of a home, found without asking its engine."""
import contextlib
import os
import pathlib

from harness import kill

ENGINE, DISK_SERVER, QEMU = "engine", "disk server", "QEMU"


class Processes:
    def __init__(self, home):
        self.home = home
        self.runtimes = set()  # all that it has had, since a process may outlive its folder

    def classify(self, argv):
        program = os.path.basename(argv[0])
        if program == "tined" and str(self.home) in argv:
            return ENGINE
        if program == "tine-disks" and str(self.home / "exports") in argv:
            return DISK_SERVER
        if "qemu" in program and any(f"{folder}/" in " ".join(argv) for folder in self.runtimes):
            return QEMU
        return None

    def find(self, *kinds):
        """Their ids, in the order of `kinds`."""
        with contextlib.suppress(FileNotFoundError):
            self.runtimes.add(os.readlink(self.home / "run"))
        found = {}
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                argv = os.fsdecode(pathlib.Path("/proc", pid, "cmdline").read_bytes()).split("\0")
                found.setdefault(self.classify(argv), []).append(int(pid))
        return [pid for kind in kinds for pid in found.get(kind, [])]

    def kill(self, *kinds):
        for pid in self.find(*kinds):
            with contextlib.suppress(ProcessLookupError):
                kill(pid)
