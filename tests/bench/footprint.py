"""The host memory and CPU time that processes take."""
import contextlib
import os
import re
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from client import Engine
from common import MIB, BenchError, run_program

MAPPING = re.compile(r"^\w+-\w+ (?:\S+ ){4} *(.*)\n((?:[A-Z].*\n)+)", re.MULTILINE)


def _field_mib(text: str, name: str) -> float:
    return sum(int(kib) for kib in re.findall(rf"^{name}: +(\d+) kB", text, re.MULTILINE)) / 1024


def anonymous_mib(pid: int) -> float:
    return _field_mib(Path(f"/proc/{pid}/smaps_rollup").read_text(), "Anonymous")


@contextlib.contextmanager
def peak_growth_mib(pid: int, peaks: list[float]) -> Iterator[None]:
    """Appends the most that the process's anonymous memory grows meanwhile, sampled every 10 ms."""
    def read() -> float:
        return _field_mib(Path(f"/proc/{pid}/status").read_text().replace("\t", " "), "RssAnon")

    def sample() -> None:
        while not done.wait(0.01):
            samples.append(read())

    samples, done = [read()], threading.Event()
    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield
    finally:
        done.set()
        sampler.join()
    peaks.append(max(samples) - samples[0])


def cpu_time_s(pids: Iterable[int]) -> float:
    rows = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(row[11]) + int(row[12]) for row in rows) / os.sysconf("SC_CLK_TCK")


class Footprint:
    """What a home takes for the VMs that start after this is made."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._cache = engine.home / "cache"
        self._earlier_vms = {vm.id for vm in engine.call("List").vms}
        self._earlier_images = self._cached_images_mib()

    def parts_mib(self) -> dict[str, float]:
        vms = self._engine.call("List").vms
        disk_server = int((self._engine.home / "run/disks.pid").read_text())
        return {
            "forks": self._pss_mib(vm.pid for vm in vms if vm.id not in self._earlier_vms),
            "pool": self._pss_mib(self._qemu_pids() - {vm.pid for vm in vms}),
            "engine": self._pss_mib([self._engine.status().pid]),
            "disk server": self._pss_mib([disk_server]),
            "memory images": sum(max(size - self._earlier_images.get(path, 0), 0)
                                 for path, size in self._cached_images_mib().items()),
        }

    def _qemu_pids(self) -> set[int]:
        marker = os.fsencode((self._engine.home / "run").resolve()) + b"/tine-"
        pids = set()
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                if marker in path.read_bytes():
                    pids.add(int(path.parent.name))
        return pids

    def _pss_mib(self, pids: Iterable[int]) -> float:
        """Of a memory image this counts only the written copies; the rest is page cache."""
        total = 0.0
        for pid in pids:
            # One that waited in the pool may have been dropped since.
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                for path, fields in MAPPING.findall(Path(f"/proc/{pid}/smaps").read_text()):
                    is_image = path.startswith(f"{self._cache}/") and "(deleted)" not in path
                    total += _field_mib(fields, "Anonymous" if is_image else "Pss")
        return total

    def _cached_images_mib(self) -> dict[Path, float]:
        sizes = {}
        for path in self._cache.glob("*.ram"):
            try:
                resident = run_program("fincore", "--bytes", "--noheadings", "--output=RES", path)
                sizes[path] = int(resident) / MIB
            except BenchError:
                if path.exists():
                    raise
        return sizes
