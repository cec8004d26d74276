"""An apt repository with the host's git in it, since `base` has none and tests download nothing."""
import hashlib
import pathlib
import re
import shutil
import subprocess

CONTROL = """Package: git
Version: 1
Architecture: amd64
Maintainer: Nobody <nobody@example.com>
Description: git, with the libraries that it needs
"""


def output(*argv):
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout.strip()


def make_repository(folder, guest_libraries):
    """`guest_libraries` are the file names of those that can be left out."""
    root = folder / "root"
    helper = pathlib.Path(output("git", "--exec-path")) / "git-remote-http"
    files = {"usr/bin/git": shutil.which("git"), "usr/bin/git-remote-http": helper}
    for name, path in re.findall(r"(\S+) => (/\S+)", output("ldd", *files.values())):
        if name not in guest_libraries:
            files[f"usr/lib/{name}"] = path
    for name, source in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / name)
    (root / "DEBIAN").mkdir()
    (root / "DEBIAN").chmod(0o755)
    (root / "DEBIAN/control").write_text(CONTROL)

    output("dpkg-deb", "--build", "--root-owner-group", "-Znone", root, folder / "git.deb")
    package = (folder / "git.deb").read_bytes()
    (folder / "Packages").write_text(f"{CONTROL}Filename: ./git.deb\nSize: {len(package)}\n"
                                     f"SHA256: {hashlib.sha256(package).hexdigest()}\n")
