"""The groups of rows. Each starts and ends with no VM and no engine running."""
from collections.abc import Callable, Iterator

from groups import density, disk, scaling, snapshots, starts, traffic
from report import Row
from session import Session

# Those that swell the run's store come last.
GROUPS: dict[str, Callable[[Session], Iterator[Row]]] = {
    "snapshot": snapshots.repeated,
    "fork": starts.forks,
    "resume": starts.resumes,
    "warm-pool": starts.from_warm_pool,
    "empty-cache": starts.with_empty_cache,
    "empty-pool": starts.with_empty_pool,
    "browsing": starts.after_browsing,
    "traffic": traffic.measure,
    "density": density.measure,
    "scaling": scaling.measure,
    "disk": disk.measure,
    "written": snapshots.after_writing,
    "freed": snapshots.after_freeing,
    "large": snapshots.after_writing_much,
}
