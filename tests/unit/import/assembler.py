"""tine-assemble on its own, with a small stand-in for `base`, and the disks that it makes."""
import os
import pathlib
import re
import subprocess
import tempfile

BUILD = pathlib.Path(os.environ.get("TINE_BUILD", pathlib.Path(__file__).parents[3] / "build"))
NOBODY = 65534


def run(*argv):
    return subprocess.run([str(word) for word in argv], check=True, capture_output=True).stdout


class Disk:
    def __init__(self, folder):
        self.path = folder / "disk.raw"
        self.boot = (folder / "boot.pb").read_bytes()

    def ask(self, request):
        return run("/sbin/debugfs", "-R", request, self.path)

    def read(self, path):
        return self.ask(f'cat "{path}"')

    def names(self, path):
        rows = [line.split(b"/") for line in self.ask(f'ls -p "{path}"').splitlines() if line]
        return sorted(os.fsdecode(row[5]) for row in rows if row[5] not in (b"", b".", b".."))

    def stat(self, path):
        """debugfs's account, with single spaces."""
        return re.sub(r"\s+", " ", self.ask(f'stat "{path}"').decode(errors="replace"))

    def attribute(self, path, name):
        with tempfile.NamedTemporaryFile() as output:
            self.ask(f'ea_get -f {output.name} "{path}" {name}')
            return output.read()


class Assembler:
    def __init__(self, folder):
        self.folder = folder
        modules = folder / "base/usr/lib/modules/6.1-test"
        (modules / "kernel").mkdir(parents=True)
        (modules / "kernel/dummy.ko").write_text("a module")
        run("/sbin/mke2fs", "-text4", "-d", folder / "base", folder / "base.raw", "4M")

    def run(self, source, options, environment):
        work = pathlib.Path(tempfile.mkdtemp(dir=self.folder))
        (work / "base.raw").symlink_to(self.folder / "base.raw")
        (work / "vmlinuz").touch()
        with tempfile.TemporaryFile() as stdin:
            stdin.write(source)
            stdin.flush()
            # LeakSanitizer needs ptrace, which the program gives up.
            result = subprocess.run(
                [BUILD.resolve() / "tine-assemble", "--import", f"--uid={NOBODY}",
                 f"--gid={NOBODY}", f"--size={128 << 20}", *options],
                stdin=stdin, cwd=work, capture_output=True, text=True, errors="replace",
                env=os.environ | {"ASAN_OPTIONS": "detect_leaks=0"} | environment, timeout=300)
        return work, result

    def identify(self, start):
        """The error, if any, for a source of which only `start` has arrived."""
        return self.run(start, ["--identify", "--partial"], {})[1].stderr

    def imports(self, source, *options, **environment):
        work, result = self.run(source, options, environment)
        assert (result.returncode, result.stderr) == (0, "")
        run("/sbin/e2fsck", "-fn", work / "disk.raw")
        return Disk(work)

    def refuses(self, source, *options, **environment):
        """Returns the error, which must be one line."""
        _, result = self.run(source, options, environment)
        assert result.returncode == 1
        assert re.fullmatch(r"failure \d+ .*\n", result.stderr), result.stderr
        return result.stderr
