"""An installed Tine needs no checkout, no root and no particular prefix."""
import os
import pathlib
import pwd
import shutil
import subprocess
import tempfile

import pytest

from harness import BUILD, CHECKOUT, Tine, process_status


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory(prefix="tine-install-", dir="/var/tmp") as path:
        os.chmod(path, 0o755)
        yield pathlib.Path(path)


def without_checkout(user):
    """A command prefix that hides the checkout and the build, and runs as `user`."""
    script = 'for d in "$1" "$2"; do mount -t tmpfs none "$d"; done; shift 2; exec "$@"'
    hide = ["sh", "-ec", script, "sh", BUILD, CHECKOUT]
    if os.geteuid() == 0:
        return ["unshare", "--mount", *hide,
                "setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
    return ["unshare", "--mount", "--map-current-user", "--keep-caps", *hide,
            "setpriv", "--inh-caps=-all", "--ambient-caps=-all"]


def test_an_ordinary_user_forks_with_an_installed_copy(tine, vm, folder):
    vm.start_memo()
    vm.memo("travelled")
    tine.run("engine", "stop", "--suspend")
    subprocess.run(["meson", "install", "-C", BUILD, "--no-rebuild", "--quiet",
                    "--destdir", folder / "staged"], check=True)
    [program] = folder.glob("staged/**/bin/tine")
    prefix = program.parents[1].rename(folder / "any prefix")

    # Only the store moves, and to a path too long for a socket's address.
    home = folder / "user" / ("long" * 30) / "home"
    shutil.copytree(tine.home / "store", home / "store")
    user = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
    subprocess.run(["chown", "-R", f"{user.pw_uid}:{user.pw_gid}", folder / "user"], check=True)
    theirs = Tine(home, prefix / "bin/tine", without_checkout(user), HOME=str(folder / "user"),
                  XDG_RUNTIME_DIR="/proc/removed-at-logout")

    try:
        # Under KVM, that user may lack the accelerator that the memory needs.
        source = vm.name if vm.inspect()["machine"]["accelerator"] == "tcg" else None
        parent = theirs.fork(source)[0] if source else theirs.create()
        if not source:
            parent.start_memo()
            parent.memo("travelled")
        [child] = theirs.fork(parent)
        theirs.run("suspend", child)
        theirs.run("resume", child)
        child.remove_init()
        fresh = theirs.create(theirs.snapshot(child), "--cold")

        assert child.memo() == ["travelled"]
        assert fresh.output("hostname") == fresh.name
        status = process_status(child.inspect()["pid"])
        assert (status["Uid"].split()[0], status["Seccomp"]) == (str(user.pw_uid), "2")
    finally:
        theirs.clear()
        theirs.run("engine", "stop")
