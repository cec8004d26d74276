"""A host with KVM, for one that has none: an emulated AMD machine, which is itself a VM of Tine's.
It has this host's Debian release, the programs under test and a copy of the seed."""
import contextlib
import re
import subprocess

from debian_root import bootstrap_command, output
from harness import BUILD, Tine, disposable_home

PROGRAMS = ("tine", "tined", "tine-agent", "tine-assemble", "tine-disks", "tine-mapper.so",
            "tine-qemu", "tine-scan")
PACKAGES = ("libvirt-daemon", "libvirt-daemon-driver-qemu", "procps", "qemu-system-x86")
USER = "tester"
HOME = f"/home/{USER}/home"


def library_packages():
    listing = output("ldd", *(BUILD / name for name in ("tine", "tined", "tine-disks")))
    patterns = [f"*/x86_64-linux-gnu/{name}" for name in set(re.findall(r"(\S+) =>", listing))]
    return set(re.findall(r"^([^: ]+):amd64", output("dpkg", "--search", *patterns), re.M))


def build_root(archive, seed):
    hooks = [f'chroot "$1" useradd --create-home {USER}', f'mkdir "$1{HOME}"',
             f"copy-in {seed}/store {HOME}", f'chroot "$1" chown -R {USER}: {HOME}',
             f"copy-in {Tine.test_programs} /opt",
             *(f"copy-in {BUILD / name} /usr/local/bin" for name in PROGRAMS)]
    packages = ",".join({"passwd", *PACKAGES, *library_packages()})
    subprocess.run(bootstrap_command(archive, packages, "--quiet", "--mode=unshare",
                                     *(f"--customize-hook={hook}" for hook in hooks)), check=True)


class NestedTine(Tine):
    """A home in the emulated host."""
    test_programs = type(BUILD)("/opt/programs")

    def __init__(self, machine):
        super().__init__(machine.tine.home)
        self.machine = machine
        self.wrapper = [*machine.tine.argv, "exec", machine.name, "-i", "--user", USER, "--",
                        "env", f"TINE_HOME={HOME}", "TINE_POOL_SIZE=0"]
        self.program = "tine"


@contextlib.contextmanager
def emulated_host(seed, folder):
    build_root(folder / "root.tar", seed)
    with disposable_home(seed) as outer:
        outer.run("image", "import", folder / "root.tar", "--name", "host")
        (folder / "root.tar").unlink()
        machine = outer.create("host", "--nested", "--accel", "tcg", "--memory", "4G", "--cold")
        machine.exec("chmod 666 /dev/kvm; echo 0 > /proc/sys/kernel/randomize_va_space;"
                     "echo 0 > /sys/module/kvm/parameters/halt_poll_ns")
        yield NestedTine(machine)
