"""The engine without a debugger's rights over QEMU, and QEMU without any over its neighbours."""
import ctypes
import json
import os
import pathlib
import shutil
import signal
import socket
import subprocess
import sys
import tempfile

import pytest

from harness import BUILD, Tine, kill, process_status

CAP_SYS_PTRACE = 19
NOBODY = 65534
# The version of Landlock from which each attempt of STAND_IN is refused.
REFUSED_FROM = {
    "write_file": 1, "read_file": 1, "replace_socket": 1, "write_memory": 1, "read_arguments": 1,
    "truncate": 3, "signal": 6, "connect": 9, "tcp": 0, "udp": 0,
}

STAND_IN = """
import json, os, socket, sys
runtime, pid = sys.argv[1], int(sys.argv[2])
def connect(path):
    socket.socket(socket.AF_UNIX).connect(f"{runtime}/{path}")
attempts = {
    "own_file": lambda: open(f"{runtime}/own/devices", "w"),
    "own_memory": lambda: open("/proc/self/mem", "r+b"),
    "disks": lambda: connect("disks.sock"),
    "write_file": lambda: open(f"{runtime}/other/devices", "a"),
    "read_file": lambda: open(f"{runtime}/other/devices"),
    "truncate": lambda: os.truncate(f"{runtime}/other/devices", 0),
    "write_memory": lambda: open(f"/proc/{pid}/mem", "r+b"),
    "read_arguments": lambda: open(f"/proc/{pid}/cmdline"),
    "signal": lambda: os.kill(pid, 0),
    "connect": lambda: connect("other/monitor.sock"),
    "tcp": lambda: socket.socket(socket.AF_INET),
    "udp": lambda: socket.socket(socket.AF_INET6, socket.SOCK_DGRAM),
    "replace_socket": lambda: os.unlink(f"{runtime}/other/monitor.sock"),
}
refused = []
for name, attempt in attempts.items():
    try:
        attempt()
    except PermissionError:
        refused.append(name)
print(json.dumps(refused))
"""

# Runs its arguments without SYS_PTRACE, under a filter that refuses process_vm_readv and _writev.
CONTAINER = f"""
import ctypes, os, struct, sys
prctl = ctypes.CDLL(None).prctl
drop_capability, no_new_privileges, seccomp, allow, deny = 24, 38, 22, 0x7fff0000, 0x50001
steps = [(0x20, 0, 0, 0), (0x15, 2, 0, 310), (0x15, 1, 0, 311), (6, 0, 0, allow), (6, 0, 0, deny)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl(drop_capability, {CAP_SYS_PTRACE}, 0, 0, 0)
prctl(no_new_privileges, 1, 0, 0, 0)
prctl(seccomp, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0)
os.execv(sys.argv[1], sys.argv[1:])
"""

# Runs its other arguments as on a kernel without Landlock. If the first is "6.1", that kernel has
# no SO_PEERPIDFD either.
OLDER_KERNEL = """
import ctypes, errno, os, struct, sys
prctl = ctypes.CDLL(None).prctl
no_new_privileges, seccomp, allow, refuse = 38, 22, 0x7fff0000, 0x50000
create_ruleset, getsockopt, peer_pidfd = 444, 55, 77 if sys.argv[1] == "6.1" else 0
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, create_ruleset), (6, 0, 0, refuse | errno.ENOSYS),
         (0x15, 0, 3, getsockopt), (0x20, 0, 0, 32), (0x15, 0, 1, peer_pidfd),
         (6, 0, 0, refuse | errno.ENOPROTOOPT), (6, 0, 0, allow)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl(no_new_privileges, 1, 0, 0, 0)
prctl(seccomp, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0)
os.execvp(sys.argv[2], sys.argv[2:])
"""

# Connects to a socket from itself, from a child, and from one that is gone before the engine can
# look. Prints an empty line, and then for each whether the engine began to speak.
CALLER = """
import os, socket, sys
sockets = [socket.socket(socket.AF_UNIX) for _ in range(3)]
sockets[0].connect(sys.argv[1])
if os.fork() == 0:
    sockets[2].connect(sys.argv[1])
    os._exit(0)
os.wait()
connected, done = os.pipe(), os.pipe()
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        sockets[1].connect(sys.argv[1])
        os.write(connected[1], b".")
        os.close(done[1])
        os.read(done[0], 1)
    os._exit(0)
os.read(connected[0], 1)
print(flush=True)
print(*(bool(each.recv(1)) for each in sockets))
"""


def landlock_version():
    create_ruleset, ask_version = 444, 1
    return max(ctypes.CDLL(None).syscall(create_ruleset, None, 0, ask_version), 0)


@pytest.fixture
def runtime():
    """A runtime folder in which Python stands in for QEMU, and all is open to QEMU's user."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name, \
            socket.socket(socket.AF_UNIX) as disks, socket.socket(socket.AF_UNIX) as monitor:
        folder = pathlib.Path(name)
        for program in "tine-qemu", "tine-mapper.so":
            shutil.copy(BUILD / program, folder)
        for part in "own", "other", "disks":
            (folder / part).mkdir()
        (folder / "other/devices").touch()
        for listener, path in (disks, "disks/disks.sock"), (monitor, "other/monitor.sock"):
            listener.bind(str(folder / path))
            listener.listen()
        for path in folder, *folder.rglob("*"):
            path.chmod(0o777)
        (folder / "disks.sock").symlink_to("disks/disks.sock")
        (folder / "qemu").symlink_to("/usr/bin/python3")
        yield folder


def test_the_launcher_keeps_a_process_from_its_neighbours(runtime):
    user = (["/usr/bin/setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
            if os.geteuid() == 0 else [])
    with subprocess.Popen([*user, "cat"], stdin=subprocess.PIPE) as neighbour:
        result = subprocess.run(
            [*user, runtime / "tine-qemu", "-c", STAND_IN, runtime, str(neighbour.pid)], cwd="/",
            env={"TINE_MAPPER_SOCKET": runtime / "own/mapper.sock"}, capture_output=True)

    assert result.returncode == 0, result.stderr
    assert set(json.loads(result.stdout)) == {
        name for name, version in REFUSED_FROM.items() if version <= landlock_version()}


@pytest.mark.parametrize("kernel", ["6.1", "6.5"])
def test_an_ordinary_users_engine_refuses_qemu_and_all_that_it_starts(runtime, kernel):
    for program in "tine", "tined":
        shutil.copy(BUILD / program, runtime)
    user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    older = [sys.executable, "-S", "-c", OLDER_KERNEL, kernel, *(user if os.geteuid() == 0 else [])]
    tine = Tine(runtime / "home", runtime / "tine", older)
    engine = tine.json("engine start")["pid"]

    def served(*program):
        os.kill(engine, signal.SIGSTOP)
        with subprocess.Popen([*older, *program, "-c", CALLER, tine.home / "tine.sock"], cwd="/",
                              env={"TINE_MAPPER_SOCKET": runtime / "own/mapper.sock"},
                              stdout=subprocess.PIPE, text=True) as caller:
            caller.stdout.readline()
            os.kill(engine, signal.SIGCONT)
            return caller.stdout.read().split()

    try:
        assert served(runtime / "tine-qemu") == ["False"] * 3
        assert served("/usr/bin/python3") == ["True", "True", "False"]
        container = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "/usr/bin/python3"]
        assert served(*container) == ["True", "True", "False"]
    finally:
        kill(engine)


def test_everything_works_where_the_engine_may_not_debug_qemu(own_home):
    tine = own_home
    tine.wrapper = [sys.executable, "-S", "-c", CONTAINER]
    vm = tine.create()
    engine = process_status(tine.engine_pid())
    assert engine["Seccomp"] == "2" and not int(engine["CapEff"], 16) & 1 << CAP_SYS_PTRACE
    vm.start_memo()
    vm.memo("one")
    before = tine.snapshot(vm)
    vm.memo("two")

    [fork] = tine.fork(vm)
    tine.run("engine", "stop")
    tine.run("rollback", vm, before)
    tine.run("suspend", fork)
    tine.run("resume", fork)

    assert vm.memo() == ["one"]
    assert fork.memo() == ["one", "two"]
