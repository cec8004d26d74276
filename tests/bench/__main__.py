"""Measures Tine beside stock libvirt. docs/internals/benchmark.md has the method."""
import argparse
import contextlib
import dataclasses
import json
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import grpc  # type: ignore[import]

import host
from common import BenchError
from groups import GROUPS
from preparation import qemu_version
from reaper import continue_under_reaper
from report import HEADING
from session import Session, Settings


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def group_names(text: str) -> list[str]:
    names = text.split(",")
    for name in set(names) - set(GROUPS):
        raise argparse.ArgumentTypeError(f"there is no group '{name}'")
    return [name for name in GROUPS if name in names]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add("--home", type=Path, metavar="DIR",
        help="a home with no VMs, which keeps the images and the stock guest for the next run")
    add("--only", type=group_names, metavar="GROUP,...", help=f"of {', '.join(GROUPS)}")
    add("--json", type=Path, metavar="FILE", help="where to write every sample")
    add("--rounds", type=positive, default=10, metavar="N", help="default: 10")
    add("--browsing-rounds", type=positive, default=1, metavar="N",
        help="each takes over a minute; default: 1")
    add("--image", choices=("browser", "base"), default="browser", help="default: browser")
    add("--gap", type=positive, default=2, metavar="SECONDS", help="between operations; default: 2")
    add("--forks", type=positive, default=20, metavar="N", help="made at once; default: 20")
    add("--idle-forks", type=positive, default=100, metavar="N", help="default: 100")
    arguments = parser.parse_args()
    arguments.only = arguments.only or [
        name for name in GROUPS if name != "browsing" or arguments.image == "browser"]
    return arguments


def explain(error: Exception) -> str:
    if isinstance(error, grpc.RpcError):
        return str(error.details())
    return str(error) if isinstance(error, BenchError) else f"{type(error).__name__}: {error}"


def run_group(session: Session, name: str) -> dict[str, object]:
    """Prints its rows as they come."""
    rows, failure = [], None
    started_s = time.monotonic()
    try:
        for row in GROUPS[name](session):
            rows.append(row.json())
            print(row.markdown(), flush=True)
    except Exception as error:
        failure = explain(error)
    duration_s = round(time.monotonic() - started_s)
    print(f"{name}: {f'FAILED: {failure}' if failure else 'done'} ({duration_s} s)",
          file=sys.stderr)
    return {"name": name, "rows": rows, "failure": failure, "duration_s": duration_s}


def run(arguments: argparse.Namespace, work: Path) -> bool:
    """Whether every group could be measured."""
    settings = Settings(arguments.image, arguments.rounds, arguments.gap, arguments.forks,
                        arguments.idle_forks, arguments.browsing_rounds)
    groups: list[dict[str, object]] = []
    facts = host.describe(work)
    results = {"host": facts, "settings": dataclasses.asdict(settings), "groups": groups}

    def write_json() -> None:
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=2) + "\n")

    write_json()
    print("Preparing the home", file=sys.stderr)
    session = Session(settings, (arguments.home or work / "home").resolve(), work,
                      large="scaling" in arguments.only)
    facts |= {"qemu": qemu_version(), "libvirt": session.hypervisor.libvirt_version()}
    results["guest"] = dataclasses.asdict(session.machine)

    print(f"{facts['cpu']}, {facts['cores']} cores, {facts['memory_gib']} GiB, "
          f"{facts['file_system']}; `{settings.image}` under {session.machine.accelerator.upper()}"
          f"\n\n{HEADING}", flush=True)
    for name in arguments.only:
        groups.append(run_group(session, name))
        write_json()
    return not any(group["failure"] for group in groups)


@contextlib.contextmanager
def work_folder() -> Iterator[Path]:
    """It has the same path in every run, because the saved stock guest names files in it."""
    work = Path(os.environ.get("TMPDIR", "/var/tmp")).resolve() / f"tine-bench-{os.geteuid()}"
    try:
        work.mkdir(0o700)
    except FileExistsError:
        raise BenchError(f"{work} exists; remove it, unless another run is under way") from None
    try:
        work.chmod(0o711)
        yield work
    finally:
        shutil.rmtree(work)


def main() -> int:
    arguments = parse_arguments()
    continue_under_reaper()
    try:
        with work_folder() as work:
            return 0 if run(arguments, work) else 1
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        print(f"bench: {explain(error)}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
