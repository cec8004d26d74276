"""The hardware and the versions that a run's figures belong to."""
import contextlib
import datetime
import os
import platform
import re
from pathlib import Path

from common import BUILD, CHECKOUT, GIB, BenchError, run_program


def describe(work: Path) -> dict[str, object]:
    models = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    commit = None
    with contextlib.suppress(BenchError, FileNotFoundError):
        commit = run_program("git", "-C", CHECKOUT, "describe", "--always", "--dirty").strip()
    return {
        "date": datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        "cpu": models[0],
        "cores": len(os.sched_getaffinity(0)),
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / GIB, 1),
        "file_system": run_program("df", "--output=fstype", work).split()[-1],
        "load_at_start": os.getloadavg()[0],
        "system": platform.freedesktop_os_release()["PRETTY_NAME"],
        "kernel": platform.release(),
        "tine": run_program(BUILD / "tine", "--version").strip(),
        "commit": commit,
    }
