"""The guest's disk against qcow2."""
import collections
from collections.abc import Iterator

from client import Vm
from common import MIB
from guest import PAYLOAD, Guest, new_seed
from report import Reference, Row
from session import Session

FILE_MIB = 256
# As many as fit on the disk.
MAX_FILES = 20
WRITES = {"write": "sequential write", "random-write": "random write"}
READS = {"read": "sequential read", "random-read": "random read"}

Rates = dict[str, list[float]]


def _rate(guest: Guest, pattern: str, file: int, seed: int) -> float:
    return guest.blocks(pattern, f"{PAYLOAD}/file-{file}", FILE_MIB, seed + file) / MIB


def _write_and_read(session: Session, guest: Guest) -> Rates:
    """Each round has a file of its own, so that its first write allocates."""
    rates: Rates = collections.defaultdict(list)
    seed = new_seed()
    for round in session.rounds:
        for pattern in WRITES | READS:
            rates[pattern].append(_rate(guest, pattern, round % MAX_FILES, seed))
    return rates


def _read_from_store(session: Session, vm: Vm) -> tuple[Rates, Rates]:
    """The rates of first reads, which find the disk server's cache empty, and of second ones."""
    seed = new_seed()
    for file in range(len(READS)):
        _rate(vm, "write", file, seed)
    first: Rates = collections.defaultdict(list)
    second: Rates = collections.defaultdict(list)
    for _ in session.rounds:
        # This empties the overlay into the store, and ends the disk server.
        vm.suspend()
        vm.engine.stop()
        vm.engine.start()
        vm.resume()
        vm.check(page=False)
        session.pause(0.5)
        for file, pattern in enumerate(READS):
            first[pattern].append(_rate(vm, pattern, file, seed))
            second[pattern].append(_rate(vm, pattern, file, seed))
    return first, second


def measure(session: Session) -> Iterator[Row]:
    with session.stock() as domain:
        qcow2 = _write_and_read(session, domain)

    with session.engine() as engine:
        vm = session.restored_vm(engine)
        session.check(vm)
        overlay = _write_and_read(session, vm)
        vm.remove()
        first, second = _read_from_store(session, session.restored_vm(engine))

    for rates, names, place in ((overlay, WRITES, ""), (overlay, READS, " from the overlay"),
                                (first, READS, " from the store"),
                                (second, READS, " from the store, again")):
        for pattern, name in names.items():
            target = "0.35" if rates is first and pattern == "read" else "0.7"
            yield Row(f"Guest disk: {name}{place}", "MiB/s", rates[pattern],
                      Reference("qcow2", qcow2[pattern]), target)
