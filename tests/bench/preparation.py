"""The slow work that a kept home saves: its images, their boots, and the stock guest."""
import dataclasses
import hashlib
import json
import shutil
import sys
from pathlib import Path

from client import Engine, Vm, running_engine
from common import BUILD, GIB, HERE, BenchError, run_program
from messages import api
from stock.domain import Domain, Machine
from stock.extraction import extract_boot_files, extract_disk
from stock.hypervisor import Hypervisor

# For the rows with 10 times as much as `base` usually has.
LARGE_MEMORY = {"memory_bytes": 10 * GIB}
LARGE_DISK = {"disk_bytes": 80 * GIB}


def _take_over(home: Path) -> None:
    """The benchmark ends by removing every VM, so it must not find any."""
    engine = Engine(home, pool=False)
    if engine.command("ls", "--quiet"):
        raise BenchError(f"{home} has VMs; give the benchmark a home of its own")
    # One that was already running may be of another build.
    engine.command("engine", "stop")


def prepare_home(home: Path, image: str, payload: Path, hypervisor: Hypervisor,
                 large: bool) -> tuple[Machine, Path]:
    """Returns the guests' machine, and the folder of the saved stock guest."""
    _take_over(home)
    folder = home / "bench" / image
    stamp = folder / "fingerprint"
    with running_engine(home, pool=False) as engine:
        # First, so that in a new home its boot finds no other boot's pages in the store.
        engine.create(image).remove()
        engine.create("base").remove()
        for size in (LARGE_MEMORY, LARGE_DISK) if large else ():
            engine.create("base", **size).remove()
        vm = engine.create(image)
        machine = _machine_of(vm)
        fingerprint = _fingerprint(vm, machine, payload, hypervisor)
        if stamp.exists() and stamp.read_text() == fingerprint:
            return machine, folder

        print("Preparing the stock guest", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        vm.install(payload)
        extract_disk(vm, folder / "disk.qcow2")
        vm.remove()
        extract_boot_files(engine, image, folder)

    with Domain(hypervisor, machine, folder) as domain:
        domain.boot()
        domain.mark()
        if image == "browser":
            domain.open_page()
        domain.keep()
    stamp.write_text(fingerprint)
    return machine, folder


def qemu_version() -> str:
    return run_program("qemu-system-x86_64", "--version").splitlines()[0]


def _machine_of(vm: Vm) -> Machine:
    info = vm.inspect()
    machine = info.machine
    arguments = Path(f"/proc/{info.pid}/cmdline").read_text().split("\0")
    cpu = [value for option, value in zip(arguments, arguments[1:]) if option == "-cpu"][-1]
    return Machine("kvm" if machine.accelerator == api().ACCELERATOR_KVM else "tcg",
                   machine.machine_type, cpu, machine.memory_bytes, machine.cpus,
                   machine.disk_bytes, vm.run("cat", "/proc/cmdline").strip())


def _fingerprint(vm: Vm, machine: Machine, payload: Path, hypervisor: Hypervisor) -> str:
    """Of all that the saved stock guest depends on."""
    facts = [vm.inspect().image_id, dataclasses.asdict(machine), qemu_version(),
             str(hypervisor.folder)]
    digest = hashlib.sha256(json.dumps(facts).encode())
    for path in (BUILD / "tine-agent", HERE / "stock/domain.xml", *sorted(payload.iterdir())):
        digest.update(path.read_bytes())
    return digest.hexdigest()
