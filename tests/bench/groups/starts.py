"""Starting a VM from saved state: fork, rollback, resume and create."""
import concurrent.futures
import dataclasses
import itertools
import os
import time
from collections.abc import Iterator

from client import Engine, Vm
from common import BenchError, timed, wait_for
from footprint import Footprint
from guest import HOME_ORDERS, HOME_VISIT
from report import Reference, Row
from session import Baseline, Session

BROWSING_S = 60
BROWSING_ORDERS = 5000


def check_all(vms: list[Vm], pages: int) -> None:
    """Checks every VM, and the page in the first `pages` of them."""
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(Vm.check, vms, (index < pages for index in range(len(vms)))))


def _time_fork(session: Session, parent: Vm) -> float:
    time_ms, [child] = timed(parent.fork)
    session.check(child)
    child.remove()
    return time_ms


def _fork_one(session: Session, stock: Baseline, parent: Vm) -> Row:
    times = []
    for _ in session.rounds:
        session.pause()
        times.append(_time_fork(session, parent))
    return Row("Live fork, 1 child", "ms", times, stock.save_and_restore, "1/18")


def _time_forks_until_used(session: Session, parent: Vm) -> float:
    def fork_and_use() -> list[Vm]:
        children = parent.fork(session.settings.forks)
        with concurrent.futures.ThreadPoolExecutor(len(children)) as pool:
            list(pool.map(lambda child: child.run("true"), children))
        return children

    parent.snapshot()
    session.pause()
    time_ms, children = timed(fork_and_use)
    parent.engine.command("rm", "--force", *(child.id for child in children))
    return time_ms


def _fork_many(session: Session, stock: Baseline, parent: Vm, weigh: bool) -> Iterator[Row]:
    count = session.settings.forks
    times, parts = [], []
    for round in session.rounds:
        # The last round's forks took longer than a few seconds to check.
        parent.snapshot()
        session.pause()
        footprint = Footprint(parent.engine)
        time_ms, children = timed(lambda: parent.fork(count))
        times.append(time_ms)
        if weigh:
            session.pause()
            parts.append(footprint.parts_mib())
        check_all(children, pages=session.has_page * (count if weigh and round == 0 else 1))
        parent.engine.command("rm", "--force", *(child.id for child in children))

    yield Row(f"Live fork, {count} children", "ms", times, stock.save_and_restore, "1.3")
    if weigh:
        yield Row("The same, until all have run a command", "ms",
                  [_time_forks_until_used(session, parent) for _ in session.rounds],
                  stock.save_and_restore, "3")
        yield Row(f"Host memory for each of {count} new forks", "MiB",
                  [sum(each.values()) / count for each in parts], stock.memory, "1/12",
                  details={"parts_mib": parts})


def _roll_back(session: Session, stock: Baseline, vm: Vm) -> Row:
    times = []
    for _ in session.rounds:
        snapshot = vm.snapshot()
        vm.stray()
        session.pause()
        times.append(timed(lambda: vm.rollback(snapshot.id))[0])
        session.check(vm)
    return Row("Rollback", "ms", times, stock.save_and_restore, "1/18")


def _live_rows(session: Session, stock: Baseline, engine: Engine, weigh: bool) -> Iterator[Row]:
    vm = session.new_vm(engine)
    yield _fork_one(session, stock, vm)
    yield from _fork_many(session, stock, vm, weigh)
    yield _roll_back(session, stock, vm)
    vm.remove()


def _stored_rows(session: Session, stock: Baseline, engine: Engine) -> Iterator[Row]:
    snapshot = session.first_snapshot(engine)
    engine.create(snapshot.id).remove()
    creates, resumes = [], []
    for _ in session.rounds:
        session.pause()
        time_ms, vm = timed(lambda: engine.create(snapshot.id))
        creates.append(time_ms)
        session.check(vm)
        vm.suspend()
        session.pause()
        resumes.append(timed(vm.resume)[0])
        session.check(vm)
        vm.remove()
    yield Row("Resume", "ms", resumes, stock.save_and_restore, "1/22")
    yield Row("Create from a snapshot", "ms", creates, stock.save_and_restore, "1/22")


def forks(session: Session) -> Iterator[Row]:
    stock = session.baseline
    with session.engine() as engine:
        yield from _live_rows(session, stock, engine, weigh=True)


def resumes(session: Session) -> Iterator[Row]:
    stock = session.baseline
    with session.engine() as engine:
        yield from _stored_rows(session, stock, engine)


def from_warm_pool(session: Session) -> Iterator[Row]:
    stock = session.baseline
    creates, firsts, laters = [], [], []
    with session.engine() as engine:
        snapshot = session.first_snapshot(engine)
        engine.command("pool", "set", snapshot.id)
        try:
            for _ in session.rounds:
                wait_for("the pool to fill", lambda: "1/1" in engine.command("pool", "ls"))
                session.pause()
                create_ms, vm = timed(lambda: engine.create(snapshot.id))
                creates.append(create_ms)
                firsts.append(create_ms + timed(lambda: vm.run("true"))[0])
                session.pause()
                laters.append(timed(lambda: vm.run("true"))[0])
                session.check(vm)
                vm.remove()
        finally:
            engine.command("pool", "rm", snapshot.id)
    yield Row("Create from a warm pool", "ms", creates, stock.save_and_restore, "1/150")
    yield Row("The same, until its first command's result", "ms", firsts,
              Reference("a later command", laters), "1.5")


def with_empty_pool(session: Session) -> Iterator[Row]:
    stock = session.baseline
    with session.engine(pool=False) as engine:
        for row in itertools.chain(_live_rows(session, stock, engine, weigh=False),
                                   _stored_rows(session, stock, engine)):
            yield dataclasses.replace(row, measure=f"{row.measure}, empty pool", target=None)


def with_empty_cache(session: Session) -> Iterator[Row]:
    stock = session.baseline
    times = []
    with session.engine() as engine:
        vm = session.restored_vm(engine)
        for _ in session.rounds:
            vm.suspend()
            engine.stop()
            for image in engine.home.glob("cache/*"):
                image.unlink()
            engine.start()
            # An engine's first start of a VM also opens libvirt and starts the disk server.
            engine.create("base").remove()
            session.pause(0.5)
            times.append(timed(vm.resume)[0])
            session.check(vm)
    yield Row("Resume with the memory-image cache emptied", "ms", times, stock.save_and_restore,
              "0.2")


def after_browsing(session: Session) -> Iterator[Row]:
    if not session.has_page:
        raise BenchError("browsing needs the image `browser`")
    times, visits = [], []
    with session.engine() as engine:
        vm = session.restored_vm(engine)
        for _ in range(session.settings.browsing_rounds):
            visits.append(0)
            deadline_s = time.monotonic() + BROWSING_S
            while time.monotonic() < deadline_s:
                visits[-1] += 1
                vm.visit(visits[-1], BROWSING_ORDERS)
            vm.visit(HOME_VISIT, HOME_ORDERS)
            times.append(_time_fork(session, vm))
    yield Row("First fork after a minute of browsing", "ms", times, details={"pages": visits})
