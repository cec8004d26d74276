"""libvirt's embedded QEMU driver, set up as Tine's engine sets up its own."""
import importlib
import os
import pwd
import shutil
import threading
from pathlib import Path
from typing import Any
from unittest import mock

from common import BUILD, BenchError

SETTINGS = """\
stdio_handler = "file"
seccomp_sandbox = 1
security_driver = "none"
remember_owner = 0
namespaces = []
cgroup_controllers = []
max_core = 0
"""


def _qemu_user() -> tuple[int, int]:
    if os.geteuid() != 0:
        return os.geteuid(), os.getegid()
    for account in pwd.getpwall():
        if account.pw_name in ("libvirt-qemu", "qemu"):
            return account.pw_uid, account.pw_gid
    raise BenchError("the user libvirt-qemu does not exist; run './dev setup'")


def _start_libvirt() -> Any:
    # It reads its log level as it is imported, and would print warnings between the table's rows.
    with mock.patch.dict(os.environ, LIBVIRT_DEBUG="error"):
        libvirt = importlib.import_module("libvirt")
    libvirt.registerErrorHandler(lambda *_: None, None)
    libvirt.virEventRegisterDefaultImpl()

    def run_events() -> None:
        while True:
            libvirt.virEventRunDefaultImpl()

    threading.Thread(target=run_events, daemon=True).start()
    return libvirt


class Hypervisor:
    """The driver cannot be unloaded, so a process has one of these."""

    def __init__(self, folder: Path) -> None:
        """Makes `folder`, whose parents QEMU's user must be able to pass."""
        self.folder = folder
        self._user = _qemu_user()
        self._root = folder / "libvirt"
        for path in (folder, self._root, *(self._root / name for name in ("etc", "lib", "run"))):
            path.mkdir()
            self.share(path)
        user = 'user = "+{}"\ngroup = "+{}"\n'.format(*self._user) if os.geteuid() == 0 else ""
        (self._root / "etc/qemu.conf").write_text(SETTINGS + user)

        # The launcher keeps libvirt from probing QEMU again at every start.
        self.emulator = Path(shutil.copy(BUILD / "tine-qemu", folder))
        self.share(self.emulator)
        (folder / "qemu").symlink_to(shutil.which("qemu-system-x86_64") or "")

        self.connection = _start_libvirt().open(f"qemu:///embed?root={self._root}")

    def share(self, path: Path) -> None:
        """Gives a file to QEMU's user."""
        os.chown(path, *self._user)

    def pid(self, domain_name: str) -> int:
        return int((self._root / f"run/qemu/{domain_name}.pid").read_text())

    def libvirt_version(self) -> str:
        number = self.connection.getLibVersion()
        return f"{number // 1000000}.{number // 1000 % 1000}.{number % 1000}"
