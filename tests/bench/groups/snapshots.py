"""What a snapshot costs in time and in room."""
import dataclasses
import os
import tempfile
import time
from collections.abc import Iterator
from typing import Any

from client import Engine
from common import GIB, MIB, timed
from footprint import anonymous_mib, peak_growth_mib
from guest import Guest, new_seed
from report import Reference, Row
from session import Baseline, Session

WRITTEN_MIB = 400
FREED_MIB = 500
FREEING_S = 40
LARGE_MIB = 2048
LARGE_GUEST_BYTES = 3 * GIB
MAX_SLOW_ROUNDS = 3
WRITTEN_FILE = "/dev/shm/bench"


def _first_growth(engine: Engine, first: Any, stock: Baseline) -> Row:
    """What the image's boot and the first snapshot after it added."""
    snapshots = engine.call("List").snapshots
    [boot] = (each for each in snapshots if each.id == first.parent)
    row = Row("Store growth for the guest's state, over its image", "MiB",
              [(boot.added_bytes + first.added_bytes) / MIB], stock.compressed_save, "0.4",
              details={"boot_bytes": boot.added_bytes, "snapshot_bytes": first.added_bytes,
                       "stock_save_mib": stock.save_mib})
    if boot.id == snapshots[0].id:
        return row
    return dataclasses.replace(row, target=None,
                               measure=f"{row.measure} (too low: the home had an earlier boot)")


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
        first_growth = _first_growth(engine, session.first_snapshot(engine), stock)

    yield Row("Guest stopped, repeat snapshot", "ms", pauses, stock.save, "1/100")
    yield Row("Repeat snapshot, until durable", "ms", times, stock.save, "1/20")
    yield first_growth
    yield Row("Store growth for a repeat snapshot, mean", "MiB", growths, stock.compressed_save,
              "1/50", mean=True)


def _time_plain_write(session: Session) -> float:
    """What the host's disk needs for that many bytes, which no snapshot of them can beat."""
    block = os.urandom(MIB)
    with tempfile.TemporaryFile(dir=session.work, buffering=0) as file:
        def write() -> None:
            for _ in range(WRITTEN_MIB):
                file.write(block)
            os.fdatasync(file.fileno())
        return timed(write)[0]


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
            session.pause(0.5)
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
              "0.6")
    yield Row("Guest stopped for that", "ms", pauses, stock)
    yield Row(f"Writing and syncing a plain file of {WRITTEN_MIB} MiB", "ms",
              [_time_plain_write(session) for _ in session.rounds], stock)


def _fill(guest: Guest, size_mib: int) -> int:
    """Returns the seed."""
    guest.run("mount", "-o", f"remount,size={size_mib + 100}M", os.path.dirname(WRITTEN_FILE))
    guest.blocks("fill", WRITTEN_FILE, size_mib, seed := new_seed())
    return seed


def after_freeing(session: Session) -> Iterator[Row]:
    growths, kept = [], []
    with session.engine() as engine:
        for _ in session.rounds[:MAX_SLOW_ROUNDS]:
            vm = session.base_vm(engine)
            vm.check(page=False)
            vm.snapshot()
            before_mib = anonymous_mib(vm.inspect().pid)
            _fill(vm, FREED_MIB)
            vm.run("rm", WRITTEN_FILE)
            time.sleep(FREEING_S)
            kept.append(anonymous_mib(vm.inspect().pid) - before_mib)
            growths.append(vm.snapshot().added_bytes / MIB)
            vm.check(page=False)
            vm.remove()
    limit = Reference("a fixed limit", [32])
    yield Row(f"Store growth after {FREED_MIB} MiB were written and deleted", "MiB", growths, limit,
              "1")
    yield Row("Growth of that QEMU's memory", "MiB", kept, limit, "1")


def after_writing_much(session: Session) -> Iterator[Row]:
    rounds = session.rounds[:MAX_SLOW_ROUNDS]
    saves = []
    with session.booted_stock(LARGE_GUEST_BYTES) as domain:
        for _ in rounds:
            _fill(domain, LARGE_MIB)
            saves.append(timed(domain.save)[0])
            domain.restore()
            domain.discard_save()

    pauses, times = [], []
    peaks: list[float] = []
    with session.engine_with_new_store() as engine:
        for _ in rounds:
            vm = engine.create(session.settings.image, memory_bytes=LARGE_GUEST_BYTES)
            vm.install(session.payload)
            seed = _fill(vm, LARGE_MIB)
            with peak_growth_mib(engine.status().pid, peaks):
                time_ms, snapshot = timed(vm.snapshot)
            times.append(time_ms)
            pauses.append(snapshot.pause_ms)
            vm.remove()
        engine.create(snapshot.id).blocks("verify", WRITTEN_FILE, LARGE_MIB, seed)

    stock = Reference("stock save of the same", saves)
    yield Row("Guest stopped, with 2 GiB newly written", "ms", pauses, stock, "1/50")
    yield Row("That snapshot, until durable", "ms", times, stock)
    yield Row("The engine's extra memory for it", "MiB", peaks, Reference("a fixed limit", [256]),
              "1")
