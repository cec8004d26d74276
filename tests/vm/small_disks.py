"""A home and its runtime folder, each on a tmpfs in a mount namespace of their own.

A tmpfs is filled by shrinking it to what it holds, which takes neither time nor memory."""
import contextlib
import os
import pathlib
import subprocess
import tempfile

from harness import Tine, copy_home, kill

ROOMY = "size=4g,nr_inodes=100k"


class SmallDisks:
    def __init__(self, folder):
        root = os.geteuid() == 0
        self.shell = subprocess.Popen(
            ["unshare", *([] if root else ["--map-current-user", "--keep-caps"]), "--mount", "sh"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        self.home, self.runtime = folder / "h", folder / "r"
        for disk in self.home, self.runtime:
            assert self.run(f"mkdir {disk} && mount -t tmpfs -o mode=755,{ROOMY} tmpfs {disk}")
        wrapper = ["nsenter", f"--target={self.shell.pid}", "--mount",
                   *([] if root else ["--user", "--preserve-credentials"])]
        self.tine = Tine(self.reach(self.home), wrapper=wrapper, TINE_HOME=str(self.home),
                         TINE_RUNTIME_DIR=str(self.runtime), TINE_POOL_SIZE="0")

    def run(self, command):
        print(f"{command} >&2; echo $?", file=self.shell.stdin)
        return self.shell.stdout.readline() == "0\n"

    def reach(self, path):
        return pathlib.Path(f"/proc/{self.shell.pid}/root{path}")

    def fill(self, disk, *resources):
        """The kernel refuses a size that a writer has just passed."""
        while True:
            usage = os.statvfs(self.reach(disk))
            limits = {"bytes": f"size={(usage.f_blocks - usage.f_bfree) * usage.f_frsize}",
                      "inodes": f"nr_inodes={usage.f_files - usage.f_ffree}"}
            if self.resize(disk, ",".join(limits[resource] for resource in resources)):
                return

    def resize(self, disk, limits):
        return self.run(f"mount --options-mode ignore -o remount,{limits} {disk}")

    @contextlib.contextmanager
    def full(self, disk, *resources):
        self.fill(disk, *resources)
        try:
            yield
        finally:
            assert self.resize(disk, ROOMY)

    def close(self):
        """Ends every process in the namespace, and so frees its file systems."""
        self.tine.run("engine", "stop", status=None)
        ours = os.readlink(f"/proc/{self.shell.pid}/ns/mnt")
        assert ours != os.readlink("/proc/self/ns/mnt")
        for process in pathlib.Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.readlink(process / "ns/mnt") == ours:
                    kill(int(process.name))
        self.shell.communicate()


@contextlib.contextmanager
def small_disks(seed):
    """The runtime folder's path must be short."""
    with tempfile.TemporaryDirectory(prefix="t", dir="/var/tmp") as folder:
        os.chmod(folder, 0o755)
        with contextlib.closing(SmallDisks(pathlib.Path(folder))) as disks:
            copy_home(seed, disks.tine.home)
            yield disks
