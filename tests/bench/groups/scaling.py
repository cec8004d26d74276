"""Whether a snapshot and a fork slow down with 10 times as much of something. All on `base`, and
each case in a store of its own."""
import dataclasses
from collections.abc import Iterator

from client import Engine, Vm
from common import MIB, timed, write_back
from guest import PAYLOAD, new_seed
from preparation import LARGE_DISK, LARGE_MEMORY
from report import Reference, Row
from session import Session


@dataclasses.dataclass(frozen=True)
class Case:
    size: dict[str, int] = dataclasses.field(default_factory=dict)
    # The data on the disk, as a multiple of the image's.
    data: int = 1
    # In the store as the rounds begin, or more if the depth takes more.
    snapshots: int = 20
    # Generations of forks.
    depth: int = 3


CASES = [
    ("the disk", Case(size=LARGE_DISK, data=10), "1.5"),
    ("the snapshots in the store", Case(snapshots=200), "1.5"),
    ("the depth", Case(depth=30), "1.5"),
    ("the RAM", Case(size=LARGE_MEMORY), "2"),
]


def _change(vm: Vm) -> None:
    vm.blocks("write", f"{PAYLOAD}/change", 1, new_seed())


def _set_up(session: Session, engine: Engine, case: Case) -> Vm:
    vm = session.base_vm(engine, **case.size)
    if case.data > 1:
        used_bytes = int(vm.run("du", "--summarize", "--one-file-system", "-B1", "/").split()[0])
        vm.blocks("write", f"{PAYLOAD}/data", (case.data - 1) * used_bytes // MIB, new_seed())
    for _ in range(case.depth):
        _change(vm)
        parent, [vm] = vm, vm.fork()
        parent.remove()

    other = session.base_vm(engine)
    for _ in range(case.snapshots - len(engine.call("List").snapshots)):
        _change(other)
        other.snapshot()
    other.remove()
    return vm


def _time_case(session: Session, case: Case) -> dict[str, list[float]]:
    snapshots, forks = [], []
    with session.engine_with_new_store() as engine:
        vm = _set_up(session, engine, case)
        vm.snapshot()
        write_back(engine.home)
        for _ in session.rounds:
            session.pause(0.5)
            snapshots.append(timed(vm.snapshot)[0])
            session.pause(0.5)
            time_ms, [child] = timed(vm.fork)
            forks.append(time_ms)
            child.check(page=False)
            child.remove()
        vm.check(page=False)
    return {"Repeat snapshot": snapshots, "Live fork": forks}


def measure(session: Session) -> Iterator[Row]:
    usual = _time_case(session, Case())
    for subject, case, target in CASES:
        for operation, times in _time_case(session, case).items():
            yield Row(f"{operation} with 10 times {subject}", "ms", times,
                      Reference("Tine's usual time", usual[operation]), target)
