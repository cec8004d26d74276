"""What a snapshot costs in time and in room."""
from collections.abc import Iterator
from typing import Any

from client import Engine
from common import MIB, timed
from guest import new_seed
from report import Reference, Row
from session import Session

WRITTEN_MIB = 400
WRITTEN_FILE = "/dev/shm/bench"


def _lineage(engine: Engine, snapshot: Any) -> Iterator[Any]:
    """A snapshot and its ancestors, back to the boot of its image."""
    known = {each.id: each for each in engine.call("List").snapshots}
    while snapshot:
        yield snapshot
        snapshot = known.get(snapshot.parent)


def repeated(session: Session) -> Iterator[Row]:
    stock = session.baseline
    pauses, times, growths = [], [], []
    with session.engine() as engine:
        vm = session.new_vm(engine)
        for _ in range(2 * len(session.rounds)):
            before_bytes = engine.status().store_bytes
            session.pause()
            time_ms, snapshot = timed(vm.snapshot)
            times.append(time_ms)
            pauses.append(snapshot.pause_ms)
            growths.append((engine.status().store_bytes - before_bytes) / MIB)
        session.check(vm)
        session.check(engine.create(snapshot.id))
        added = {each.name: each.added_bytes
                 for each in _lineage(engine, session.first_snapshot(engine))}

    yield Row("Guest stopped, repeat snapshot", "ms", pauses, stock.save, "1/100")
    yield Row("Repeat snapshot, until durable", "ms", times, stock.save, "1/20")
    yield Row("Store growth for the guest's state, over its image", "MiB",
              [sum(added.values()) / MIB], stock.compressed_save, "0.4",
              details={"added_bytes": added, "stock_save_mib": stock.save_mib})
    yield Row("Store growth for a repeat snapshot, mean", "MiB", growths, stock.compressed_save,
              "1/50", mean=True)


def after_writing(session: Session) -> Iterator[Row]:
    saves = []
    with session.stock() as domain:
        for _ in session.rounds:
            domain.blocks("fill", WRITTEN_FILE, WRITTEN_MIB, seed := new_seed())
            saves.append(timed(domain.save)[0])
            domain.restore()
            domain.discard_save()
        domain.blocks("verify", WRITTEN_FILE, WRITTEN_MIB, seed)
        session.check(domain)

    pauses, times = [], []
    with session.engine() as engine:
        vm = session.restored_vm(engine)
        for _ in session.rounds:
            vm.blocks("fill", WRITTEN_FILE, WRITTEN_MIB, seed := new_seed())
            time_ms, snapshot = timed(vm.snapshot)
            times.append(time_ms)
            pauses.append(snapshot.pause_ms)
        session.check(vm)
        restored = engine.create(snapshot.id)
        restored.blocks("verify", WRITTEN_FILE, WRITTEN_MIB, seed)
        session.check(restored)

    stock = Reference("stock save of the same", saves)
    yield Row(f"Snapshot with {WRITTEN_MIB} MiB newly written, until durable", "ms", times, stock,
              "1/2")
    yield Row("Guest stopped for that", "ms", pauses, stock)
