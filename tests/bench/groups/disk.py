"""The guest's disk against qcow2."""
import collections
from collections.abc import Iterator

from common import MIB
from guest import PAYLOAD, Guest, new_seed
from report import Reference, Row
from session import Session

# Four times the disk server's cache of decompressed frames.
FILE_MIB = 256
WRITES = {"write": "sequential write", "random-write": "random write"}
READS = {"read": "sequential read", "random-read": "random read"}

Rates = dict[str, list[float]]


def _write_and_read(session: Session, guest: Guest, seed: int) -> Rates:
    """Each round has a file of its own, so that its first write allocates."""
    rates: Rates = collections.defaultdict(list)
    for round in session.rounds:
        for pattern in WRITES | READS:
            rates[pattern].append(_rate(guest, pattern, round, seed))
    return rates


def _rate(guest: Guest, pattern: str, round: int, seed: int) -> float:
    # Files are used again only where the disk could not hold them all.
    number = round % 20
    return guest.blocks(pattern, f"{PAYLOAD}/file-{number}", FILE_MIB, seed + number) / MIB


def measure(session: Session) -> Iterator[Row]:
    seed = new_seed()
    with session.stock() as domain:
        qcow2 = _write_and_read(session, domain, seed)

    with session.engine() as engine:
        vm = session.restored_vm(engine)
        overlay = _write_and_read(session, vm, seed)
        # A VM that starts from a snapshot has an empty overlay. Only the first file is kept for it.
        vm.run("sh", "-c", f"rm -f {PAYLOAD}/file-[1-9]* && sync && fstrim /")
        snapshot = vm.snapshot()
        vm.remove()
        vm = engine.create(snapshot.id)
        session.check(vm)
        store = {pattern: [_rate(vm, pattern, 0, seed) for _ in session.rounds]
                 for pattern in READS}

    for rates, names, place in ((overlay, WRITES, ""), (overlay, READS, " from the overlay"),
                                (store, READS, " from the store")):
        for pattern, name in names.items():
            yield Row(f"Guest disk: {name}{place}", "MiB/s", rates[pattern],
                      Reference("qcow2", qcow2[pattern]), "0.7")
