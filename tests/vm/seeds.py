"""Seeds: stopped homes that hold a built-in image, booted once. Tests copy them into their homes.

A seed is made once in a run, by the first worker that asks for it. Building the image is the slow
part, so the image is also kept between runs, in a cache folder, under a hash of the sources that
make it. Its boot holds the agent and the state of QEMU, and is never kept.

The images differ from a user's in one file, which turns off address randomisation. QEMU 7.2
translates a program's code again for each address that it is loaded at, so this makes starting a
process about three times as fast."""
import contextlib
import datetime
import fcntl
import hashlib
import json
import os
import pathlib
import shlex
import shutil
import subprocess

from harness import BUILD, copy_home, copy_verdict, disposable_home

CACHE = pathlib.Path(os.environ.get("TINE_TEST_CACHE") or pathlib.Path(
    os.environ.get("XDG_CACHE_HOME") or pathlib.Path.home() / ".cache", "tine-tests"))
KEPT_VERSIONS = 3  # of each image

# The recipes, what they put in a guest, the code that builds them, and the format of the store.
IMAGE_SOURCES = ("images", "guest-agent", "engine/operations/images", "cow-store", "snapshot")

SYSCTL_HOOK = 'echo kernel.randomize_va_space=0 > "$1/etc/sysctl.d/tests.conf"'

# On this CPU, BoringSSL does not mix in RDRAND, so a fork that repeats its parent's numbers shows.
EPYC = ("--cpu", "EPYC", "--accel", "tcg")


@contextlib.contextmanager
def locked(path):
    with open(path.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def is_up_to_date(build, *targets):
    answer = subprocess.run(["ninja", "-C", build, "-n", *targets], capture_output=True, text=True)
    return "no work to do" in answer.stdout


def hash_sources():
    """Includes the week, so that Debian's updates are tested too."""
    info = json.loads((BUILD / "meson-info/meson-info.json").read_text())
    top = pathlib.Path(info["directories"]["source"])
    digest = hashlib.sha256(pathlib.Path(__file__).read_bytes())
    digest.update(datetime.date.today().strftime("%G-%V").encode())
    for folder in IMAGE_SOURCES:
        paths = sorted(path for path in (top / folder).rglob("*") if path.is_file())
        assert paths, f"IMAGE_SOURCES names {folder}, which has no files"
        for path in paths:
            digest.update(b"%b\0%b\0" % (bytes(path.relative_to(top)), path.read_bytes()))
    return digest.hexdigest()[:16]


def cache_entry(image):
    """None if the programs are older than the sources, whose hash then says nothing about them."""
    entry = CACHE / f"{image}-{hash_sources()}"
    sanitized = os.environ.get("TINE_SANITIZED_BUILD")
    if (is_up_to_date(BUILD, "tined", "tine-assemble", "tine-openssl.so")
            and (not sanitized or is_up_to_date(sanitized, "tests/sanitized/tined"))):
        return entry
    return None


def publish(home, target):
    """`target` appears only once it is whole."""
    draft = target.with_name(f"draft-{target.name}")
    shutil.rmtree(draft, ignore_errors=True)
    copy_home(home, draft)
    draft.rename(target)


def load_from_cache(image, entry, home):
    CACHE.mkdir(parents=True, exist_ok=True)
    with locked(CACHE / image):
        if entry.exists():
            entry.touch()
            copy_home(entry, home)


def save_to_cache(image, entry, tine):
    tine.run("rm", "--force", *tine.names("snapshots"))
    assert tine.names("snapshots") == []
    tine.run("engine", "stop")
    with locked(CACHE / image):
        if not entry.exists():
            publish(tine.home, entry)
        versions = sorted(CACHE.glob(f"{image}-*"), key=os.path.getmtime)
        for old in versions[:-KEPT_VERSIONS]:
            shutil.rmtree(old)


def wrap_mmdebstrap(tine):
    """Has the engine find a script first, which adds the one file to each image."""
    script = tine.home.with_name("bin") / "mmdebstrap"
    script.parent.mkdir()
    command = shlex.join([shutil.which("mmdebstrap"), f"--customize-hook={SYSCTL_HOOK}"])
    script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    script.chmod(0o755)
    tine.environment["PATH"] = f"{script.parent}:{os.environ['PATH']}"


class Seeds:
    def __init__(self, folder):
        self.folder = folder  # all workers of a run share it

    def get(self, image):
        """Returns the path of the seed."""
        seed = self.folder / image
        with locked(seed):
            if not seed.exists():
                with disposable_home(TINE_POOL_SIZE="0") as tine:
                    self.make(image, tine, seed)
        return seed

    def make(self, image, tine, seed):
        wrap_mmdebstrap(tine)
        if entry := cache_entry(image):
            load_from_cache(image, entry, tine.home)
        self.boot(image, tine)
        tine.clear()
        tine.run("engine", "stop")
        publish(tine.home, seed)
        if entry and not entry.exists():
            save_to_cache(image, entry, tine)

    def boot(self, image, tine):
        """An image that the home lacks is built by the first `create`, or by `image update`."""
        if image == "browser":
            # Starting Chromium takes ten times as long as starting from this snapshot.
            tine.snapshot(tine.create("browser", *EPYC), "--name", "started")
            tine.kept = {"started"}
            return
        if image != "base":
            copy_verdict(self.get("base"), tine.home)
            if not tine.names("images"):
                tine.run("image", "update", image)
        tine.create(image)
