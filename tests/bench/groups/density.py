"""Many idle forks of `base` on one host."""
import time
from collections.abc import Iterator

from common import timed
from footprint import Footprint, cpu_time_s
from groups.starts import check_all
from report import Row
from session import Session

IDLE_S = 5


def measure(session: Session) -> Iterator[Row]:
    count = session.settings.idle_forks
    with session.engine() as engine:
        parent = session.base_vm(engine)
        footprint = Footprint(engine)
        time_ms, forks = timed(lambda: parent.fork(count))
        session.pause()
        new = footprint.parts_mib()

        pids = [fork.inspect().pid for fork in forks]
        before_s = cpu_time_s(pids)
        time.sleep(IDLE_S)
        busy = (cpu_time_s(pids) - before_s) / IDLE_S

        check_all(forks, pages=0)
        used = footprint.parts_mib()

    yield Row(f"Starting {count} forks of `base`, which all answer", "ms", [time_ms])
    yield Row("Host memory for each, idle", "MiB", [sum(new.values()) / count],
              details={"parts_mib": new})
    yield Row("Host memory for each, once it has run a command", "MiB",
              [sum(used.values()) / count], details={"parts_mib": used})
    yield Row("Host CPU for each, idle", "% of a core", [busy * 100 / count])
