"""Takes a disk, a kernel and an initramfs out of Tine, for the stock guest to boot from."""
import contextlib
import re
import time
from pathlib import Path

from client import Engine, Vm
from common import TIMEOUT_S, BenchError, run_program
from messages import api


def extract_disk(vm: Vm, destination: Path) -> None:
    """Leaves the VM's file system frozen."""
    vm.run("fsfreeze", "--freeze", "/")
    arguments = Path(f"/proc/{vm.inspect().pid}/cmdline").read_text()
    [(socket, export)] = re.findall(r"server\.path=([^,]+),export=([^,]+)", arguments)
    run_program("qemu-img", "convert", "-f", "raw", "-O", "qcow2",
                f"nbd+unix:///{export}?socket={socket}", destination)


def extract_boot_files(engine: Engine, image: str, folder: Path) -> None:
    """They have names only while a cold boot's QEMU starts, so this begins one and watches."""
    request = api().CreateRequest(source=image, cold=True)
    boot = engine.vms.Create.future(request, timeout=TIMEOUT_S)
    with contextlib.ExitStack() as stack:
        stack.callback(boot.cancel)
        while not (found := next(engine.home.glob("run/tine-*/initramfs"), None)):
            if boot.done():
                raise BenchError(f"missed the boot files of {boot.result().image}; try again")
            time.sleep(0.002)
        files = {name: stack.enter_context(found.with_name(name).open("rb"))
                 for name in ("kernel", "initramfs")}
        while found.exists():
            time.sleep(0.01)
        for name, file in files.items():
            (folder / name).write_bytes(file.read())
