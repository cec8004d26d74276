"""A power cut, simulated from what sync-recorder.c has kept.

What was synced stays. Of the rest, each page, each file's size and each folder's list of names
either reached the disk or did not, in no order. The host then has a new boot id.
"""
import contextlib
import os
import pathlib
import random
import shutil
import struct
import uuid

from harness import BUILD

PAGE_BYTES = 4096
SIZE = struct.Struct("Q")
UNDO = struct.Struct(f"QQ{PAGE_BYTES}s")


# Each of these says whether an unsynced thing reached the disk: a folder's "names", a file's
# "size", the "tail" of a file, which is where an overlay has its mark and its log, or other "data".

def nothing(what):
    return False


def references_only(what):
    return what != "data"


def by_chance(chance, seed):
    rng = random.Random(seed)
    return lambda what: rng.random() < chance


def list_folder(folder):
    """Inodes by name, with 0 for a folder, as the recorder lists them."""
    entries = os.scandir(folder) if folder.is_dir() else []
    return {entry.name: 0 if entry.is_dir() else entry.stat().st_ino for entry in entries
            if not entry.is_symlink() and (entry.is_dir() or entry.is_file())}


def data_pieces(file, start):
    """Offsets and sizes that cover its data from `start` on: pages, or more of a long run."""
    with contextlib.suppress(OSError):
        while True:
            start = os.lseek(file.fileno(), start, os.SEEK_DATA)
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            step = PAGE_BYTES * (1 + (end - start) // (64 * PAGE_BYTES))
            yield from ((offset, min(step, end - offset)) for offset in range(start, end, step))
            start = end


class PowerSupply:
    """For a home in which nothing runs yet. Its programs must be given `environment`."""

    def __init__(self, home):
        self.home = home.resolve()
        self.journal = self.home.with_name("journal")
        self.environment = {
            "LD_PRELOAD": str(BUILD / "tests/vm/crashes/sync-recorder.so"),
            "SYNC_RECORDER_HOME": str(self.home),
            "SYNC_RECORDER_JOURNAL": str(self.journal),
        }
        self.boot_id = pathlib.Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self.begin_boot()

    def listing_path(self, folder):
        return self.journal / "folders" / "+".join(("home", *folder.relative_to(self.home).parts))

    def begin_boot(self):
        """All that is in the home now is on the disk."""
        shutil.rmtree(self.journal, ignore_errors=True)
        for name in ("kept", "undo", "folders"):
            (self.journal / name).mkdir(parents=True)
        (self.journal / "boot").write_text(self.boot_id + "\n")
        for folder in (pathlib.Path(path) for path, _, _ in os.walk(self.home)):
            listing = list_folder(folder)
            self.listing_path(folder).write_text(
                "".join(f"{inode} {name}\n" for name, inode in listing.items()))
            for path, inode in ((folder / name, inode) for name, inode in listing.items() if inode):
                os.link(path, self.journal / f"kept/{inode}")
                (self.journal / f"undo/{inode}").write_bytes(SIZE.pack(path.stat().st_size))

    def cut(self, arrived, spare_cache=False):
        """Once every process is dead. `arrived` is one of the functions above.

        `spare_cache` hands the memory images on to the next boot, only to save unpacking them."""
        after = self.home.with_name("after")
        after.mkdir(mode=0o700)
        old_boot_id, self.boot_id = self.boot_id, str(uuid.uuid4())
        spared = {"engine.log", "kvm-verdict", "run"} | ({"cache"} if spare_cache else set())
        self.rebuild_folder(self.home, after, arrived, spared)
        for name in spared & set(os.listdir(self.home)):
            (self.home / name).rename(after / name)
        shutil.rmtree(self.home)
        after.rename(self.home)

        for verdict in self.home.glob("kvm-verdict"):
            verdict.write_text(verdict.read_text().replace(old_boot_id, self.boot_id))
        for image in list(self.home.glob("cache/*")) if spare_cache else []:
            image.rename(image.with_name(image.name.replace(old_boot_id, self.boot_id)))
        self.begin_boot()

    def synced_listing(self, folder):
        path = self.listing_path(folder)
        lines = path.read_text().splitlines() if path.exists() else []
        return {name: int(inode) for inode, _, name in (line.partition(" ") for line in lines)}

    def rebuild_folder(self, folder, target, arrived, spared=()):
        is_current = folder.is_dir() and arrived("names")
        listing = list_folder(folder) if is_current else self.synced_listing(folder)
        for name in sorted(listing.keys() - set(spared)):
            if inode := listing[name]:
                os.link(folder / name if is_current else self.journal / f"kept/{inode}",
                        target / name)
                self.rebuild_file(target / name, self.journal / f"undo/{inode}", arrived)
            else:
                (target / name).mkdir(mode=0o700)
                self.rebuild_folder(folder / name, target / name, arrived)

    def rebuild_file(self, path, undo_path, arrived):
        undo = undo_path.read_bytes() if undo_path.exists() else SIZE.pack(0)
        [synced_bytes] = SIZE.unpack_from(undo)
        old_pages = {}
        for start in range(SIZE.size, len(undo) - UNDO.size + 1, UNDO.size):
            offset, is_durable, content = UNDO.unpack_from(undo, start)
            if is_durable:
                old_pages.pop(offset, None)
            else:
                old_pages.setdefault(offset, content)

        status = path.stat()
        path.chmod(0o600)
        with open(path, "r+b", buffering=0) as file:
            size_bytes = status.st_size if arrived("size") else synced_bytes
            file.truncate(size_bytes)
            beyond = list(data_pieces(file, synced_bytes + -synced_bytes % PAGE_BYTES))
            for offset, content in [*old_pages.items(), *((at, bytes(n)) for at, n in beyond)]:
                if not arrived("tail" if 0 < size_bytes - 2 * PAGE_BYTES <= offset else "data"):
                    os.pwrite(file.fileno(), content, offset)
            file.truncate(size_bytes)
        path.chmod(status.st_mode)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
