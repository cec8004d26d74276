"""The stock guest, saved and restored as libvirt does by default."""
import contextlib
import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from common import HERE, MIB, copy, run_program
from guest import Guest
from messages import agent
from stock.hypervisor import Hypervisor
from stock.link import Link

NAME = "stock"
BOOT_FILES = ("kernel", "initramfs", "disk.qcow2")
SAVE_FILE = "memory.save"


@dataclasses.dataclass(frozen=True)
class Machine:
    """What both guests have in common."""
    accelerator: str
    machine_type: str
    cpu: str  # the value of QEMU's option
    memory_bytes: int
    cpus: int
    disk_bytes: int
    command_line: str


class Domain(Guest, contextlib.AbstractContextManager["Domain"]):
    """Works on a copy of the files in `source`, which goes when the context ends."""

    def __init__(self, hypervisor: Hypervisor, machine: Machine, source: Path) -> None:
        self._hypervisor = hypervisor
        self._connection = hypervisor.connection
        self._folder = hypervisor.folder
        self._source = source
        self._save = self._folder / SAVE_FILE
        self._link: Link | None = None
        self._xml = (HERE / "stock/domain.xml").read_text().format_map({
            **dataclasses.asdict(machine),
            "domain_type": "kvm" if machine.accelerator == "kvm" else "qemu",
            "cpu": escape(machine.cpu, {"'": "&apos;"}),
            "command_line": escape(machine.command_line),
            "folder": self._folder,
            "emulator": hypervisor.emulator,
        })
        copy(*(source / name for name in BOOT_FILES), self._folder)
        for name in BOOT_FILES:
            hypervisor.share(self._folder / name)

    def __exit__(self, *_: object) -> None:
        self._disconnect()
        for domain in self._connection.listAllDomains():
            domain.destroy()
        for name in (*BOOT_FILES, SAVE_FILE):
            (self._folder / name).unlink(missing_ok=True)

    def boot(self) -> None:
        self._connection.createXML(self._xml)
        self._connect().request(await_boot={})

    def keep(self) -> None:
        """Saves the guest into its source, for load()."""
        self.save()
        copy(self._save, self._folder / "disk.qcow2", self._source)

    def load(self) -> None:
        self._connection.restore(str(self._source / SAVE_FILE))
        self._connect()

    def save(self) -> None:
        self._connection.lookupByName(NAME).save(str(self._save))
        self._disconnect()

    def restore(self) -> None:
        """Returns when the guest has answered a request."""
        self._connection.restore(str(self._save))
        self._connect().request(ping={})

    def discard_save(self) -> None:
        """Spares the next save the time that truncating this one would take."""
        self._save.unlink()

    def save_mib(self) -> float:
        return self._save.stat().st_size / MIB

    def compressed_save_mib(self) -> float:
        compressed = self._save.with_suffix(".zst")
        run_program("zstd", "-1", "--quiet", self._save, "-o", compressed)
        size_mib = compressed.stat().st_size / MIB
        compressed.unlink()
        return size_mib

    def pid(self) -> int:
        return self._hypervisor.pid(NAME)

    def execute(self, **start: object) -> Iterable[Any]:
        assert self._link
        return map(agent().ProcessEvent.FromString, self._link.request(exec=start))

    def _connect(self) -> Link:
        self._link = Link(self._folder / "agent.sock")
        return self._link

    def _disconnect(self) -> None:
        if self._link:
            self._link.close()
        self._link = None
