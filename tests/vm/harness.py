"""A home, and the VMs in it, as a user of the `tine` command sees them."""
import contextlib
import json
import os
import pathlib
import select
import shutil
import signal
import subprocess
import tempfile
import time

CHECKOUT = pathlib.Path(__file__).resolve().parents[2]
BUILD = pathlib.Path(os.environ.get("TINE_BUILD", CHECKOUT / "build")).resolve()
MIB = 1 << 20

# These only keep a hang from lasting; no test passes or fails by being quick.
COMMAND_TIMEOUT_S = 900
WAIT_TIMEOUT_S = 300

# For a guest's script. It starts no `sleep`, which would keep an emulated CPU a third busy.
AWAIT_GO = "exec 9<> <(:); until test -e /run/go; do read -t .1 -u 9; done"


def wait_for(condition):
    """Returns the first true value of `condition()`. It rests for as long as it took to ask, since
    asking a guest takes the guest's time from what is awaited."""
    deadline = time.monotonic() + WAIT_TIMEOUT_S
    while True:
        asked = time.monotonic()
        if value := condition():
            return value
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(min(max(time.monotonic() - asked, 0.05), 1))


def process_exists(pid):
    """Whether it runs. A zombie does not."""
    try:
        return process_status(pid)["State"][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def process_status(pid):
    lines = pathlib.Path(f"/proc/{pid}/status").read_text().splitlines()
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def kill(pid, number=signal.SIGKILL):
    """Returns once the process has exited."""
    pidfd = os.pidfd_open(pid)
    signal.pidfd_send_signal(pidfd, number)
    assert select.select([pidfd], [], [], WAIT_TIMEOUT_S)[0]
    os.close(pidfd)


def await_exit(pid):
    """Returns once all its threads have ended, and so its sockets are closed."""
    with contextlib.suppress(ProcessLookupError):
        kill(pid, 0)


def npm_install(package, target):
    """Copies the folder of a package, and installs there what its lock file names."""
    shutil.copytree(package, target, ignore=shutil.ignore_patterns("node_modules"))
    subprocess.run(["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=target,
                   check=True, timeout=COMMAND_TIMEOUT_S)
    return target


class Tine:
    programs = BUILD  # the folder of `tine`, and so of any engine that it starts
    test_programs = BUILD / "tests/vm/programs"

    def __init__(self, home, program=None, wrapper=(), **environment):
        self.home = pathlib.Path(home)
        self.program = program
        self.wrapper = wrapper
        self.kept = set()  # names of snapshots that clear() leaves
        self.environment = {**os.environ, "TINE_HOME": str(home), **environment}

    @property
    def argv(self):
        return [*self.wrapper, self.program or self.programs / "tine"]

    def script_environment(self):
        """For a script that calls `tine`."""
        return self.environment | {"PATH": f"{self.programs}:{os.environ['PATH']}"}

    def spawn(self, *arguments, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(self.command(arguments), env=self.environment, **pipes | options)

    def command(self, arguments):
        return [*self.argv, *(a if isinstance(a, bytes) else str(a) for a in arguments)]

    def run(self, *arguments, status=0, text=True, input=None):
        """`status=None` accepts any."""
        result = subprocess.run(
            self.command(arguments), env=self.environment, capture_output=True, text=text,
            input=input or ("" if text else b""), timeout=COMMAND_TIMEOUT_S, cwd="/")
        assert status in (None, result.returncode), f"{arguments}: {result.stderr}"
        return result

    def refuses(self, *arguments, status=1):
        """Returns the error, which must be one line with nothing on stdout."""
        result = self.run(*arguments, status=status)
        assert result.stdout == ""
        assert result.stderr.count("\n") == 1, result.stderr
        return result.stderr

    def json(self, verb, *arguments):
        return json.loads(self.run(*verb.split(), "--json", *arguments).stdout)

    def names(self, *arguments):
        return [entry["name"] for entry in self.json("ls", *arguments)]

    def create(self, *arguments):
        return Vm(self, self.run("create", *arguments).stdout.strip())

    def fork(self, source, *arguments, count=1):
        names = self.run("fork", source, "-n", count, *arguments).stdout.split()
        return [Vm(self, name) for name in names]

    def snapshot(self, vm, *arguments):
        return self.run("snapshot", vm, *arguments).stdout.strip()

    def engine_pid(self):
        return self.json("engine status")["pid"]

    def disk_server_pid(self):
        return int((self.home / "run/disks.pid").read_text())

    def qemu_pids(self, waiting=False):
        """Those with a guest, or else those of the pool. Found without asking the engine."""
        marker = os.fsencode((self.home / "run").resolve()) + b"/tine-"
        pids = []
        for process in pathlib.Path("/proc").glob("[0-9]*"):
            try:
                if marker in (process / "cmdline").read_bytes():
                    if (b".ram" not in (process / "maps").read_bytes()) == waiting:
                        pids.append(int(process.name))
            except OSError:
                pass
        return sorted(pids)

    def vm_files(self):
        """The pool's folders have no network's state yet, and its exports name no disk."""
        patterns = ("disks/*", "exports/*", "scratch/*", "run/tine-*/network.state")
        files = []
        for path in (path for pattern in patterns for path in self.home.glob(pattern)):
            with contextlib.suppress(FileNotFoundError):
                if path.parent.name != "exports" or b"/disks/" in path.read_bytes():
                    files.append(path)
        return sorted(files)

    def inventory(self):
        """All that an operation could leave behind."""
        return {
            "entries": [self.names(kind) for kind in ("vms", "snapshots", "images")],
            "processes": self.qemu_pids(),
            "files": self.vm_files(),
        }

    def clear(self):
        """Removes all but images and their boots."""
        ids = [vm["id"] for vm in self.json("ls")]
        ids += [snapshot["id"] for snapshot in self.json("ls", "snapshots")
                if snapshot["vm"] and snapshot["name"] not in self.kept]
        if ids:
            self.run("rm", "--force", *ids)

    def abandon(self):
        """Ends every process of the home, whatever state it is in."""
        self.run("engine", "stop", status=None)
        runtime = (self.home / "run").resolve()
        if (runtime / "home").resolve() != self.home.resolve():
            return
        for pid in self.qemu_pids() + self.qemu_pids(waiting=True):
            with contextlib.suppress(ProcessLookupError):
                kill(pid)
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if pathlib.Path(f"/proc/{self.disk_server_pid()}/cwd").readlink() == runtime:
                kill(self.disk_server_pid())
        shutil.rmtree(runtime)


def copy_verdict(source, target):
    """Spares a new home its test of KVM."""
    target.mkdir(mode=0o700, parents=True, exist_ok=True)
    for verdict in source.glob("kvm-verdict"):
        shutil.copy(verdict, target)


def copy_home(source, target):
    """Copies the images and snapshots of a home whose engine is stopped."""
    copy_verdict(source, target)
    shutil.copytree(source / "store", target / "store")


@contextlib.contextmanager
def disposable_home(seed=None, parent="/var/tmp", **environment):
    """A copy of `seed`, or else a home that is yet to be made. It may be left in any state. It
    lies under a private folder, which QEMU's user cannot enter."""
    with tempfile.TemporaryDirectory(prefix="tine-test-", dir=parent) as folder:
        tine = Tine(pathlib.Path(folder, "home"), **environment)
        if seed:
            copy_home(seed, tine.home)
        try:
            yield tine
        finally:
            tine.abandon()


class Vm:
    def __init__(self, tine, name):
        self.tine = tine
        self.name = name

    def __str__(self):
        return self.name

    def exec(self, script, *options, **expectations):
        return self.tine.run("exec", self, *options, "--", "bash", "-c", script, **expectations)

    def output(self, script, *options):
        return self.exec(script, *options).stdout.strip()

    def succeeds(self, script):
        return self.exec(script, status=None).returncode == 0

    def detach(self, script, *options):
        """Returns the process's id."""
        return self.output(script, "-d", *options)

    def spawn(self, script, *options, **pipes):
        return self.tine.spawn("exec", self, *options, "--", "bash", "-c", script, **pipes)

    def inspect(self):
        return self.tine.json("inspect", f"vm/{self}")

    def state(self):
        return self.inspect()["state"]

    def remove_init(self):
        """Its disk then boots without systemd, for a third of the work."""
        self.exec("rm /sbin/init; sync")

    def start_memo(self):
        """Starts a program that holds a list of words in its memory, and nowhere else."""
        self.exec("mkfifo /run/memo.in /run/memo.out")
        self.detach("while :; do read -r word < /run/memo.in; words+=($word);"
                    ' echo "${words[*]}" > /run/memo.out; done')

    def memo(self, word=""):
        """Adds a word to that list, and returns the list."""
        return self.output(f"echo {word} > /run/memo.in; cat /run/memo.out").split()
