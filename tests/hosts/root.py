"""A fresh host: a root file system that is entered in namespaces of its own. It shares the network,
to reach the mirrors. Each command's processes end with it."""
import contextlib
import os
import pathlib
import ssl
import subprocess
import tempfile

from debian_root import bootstrap_command

CHECKOUT = pathlib.Path(__file__).resolve().parents[2]
USER = "tester"
AS_ROOT = [] if os.geteuid() == 0 else ["sudo", "--preserve-env=http_proxy,https_proxy,no_proxy"]
AUTHORITIES = "/etc/host-authorities.pem"
ENVIRONMENT = ["LANG=C.UTF-8", f"NODE_EXTRA_CA_CERTS={AUTHORITIES}",
               *(f"{name}={os.environ[name]}" for name in ("http_proxy", "https_proxy", "no_proxy")
                 if name in os.environ)]
TIMEOUT_S = 3600

ENTER = """
root=$1; shift
mount --bind "$root" "$root"
mount --rbind /dev "$root/dev"
mount --rbind /sys "$root/sys"
mount -t proc proc "$root/proc"
cd "$root"; mkdir -p .old; pivot_root . .old; umount --lazy /.old; cd /
"$@"; exit
"""


def as_root(*command, **options):
    subprocess.run([*AS_ROOT, *command], check=True, timeout=TIMEOUT_S, **options)


class Root:
    def __init__(self, path):
        self.path = path

    def run(self, script, user="root", before=":"):
        """Runs it in the user's copy of the checkout, and `before` as root."""
        home, path = ("/root", "/usr/sbin:/usr/bin") if user == "root" else (
            f"/home/{user}", "/usr/bin")
        result = subprocess.run(
            [*AS_ROOT, "unshare", "--mount", "--pid", "--kill-child", "bash", "-ec",
             ENTER.replace('"$@"; exit', f'{before}; "$@"; exit'), "bash", self.path,
             "setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups",
             "env", "--ignore-environment", "--default-signal", f"--chdir={home}/tine",
             f"HOME={home}", f"PATH={path}:{home}/tine/build", *ENVIRONMENT, "bash", "-ec", script],
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
            errors="replace", timeout=TIMEOUT_S)
        assert result.returncode == 0, result.stdout[-20000:]
        return result.stdout

    def put(self, source, path):
        as_root("cp", "--archive", "--no-target-directory", source, f"{self.path}{path}")


def copy_checkout(target):
    """With the changes that are not committed, and with no build."""
    files = subprocess.check_output(["git", "ls-files", "-z", "--cached", "--others",
                                     "--exclude-standard"], cwd=CHECKOUT)
    archive = subprocess.check_output(["tar", "c", "--null", "--ignore-failed-read", "-T", "-"],
                                      input=files, cwd=CHECKOUT)
    as_root("mkdir", target)
    as_root("tar", "x", "--no-same-owner", "-C", target, input=archive)


@contextlib.contextmanager
def fresh_root(release):
    """It has what a minimal installation has, a user who can sudo, and two checkouts."""
    folder = pathlib.Path(tempfile.mkdtemp(prefix="tine-host-", dir="/var/tmp"))
    root = Root(folder / "root")
    try:
        as_root("unshare", "--mount", *bootstrap_command(
            root.path, "ca-certificates,git,mount,passwd,sudo", "--quiet",
            f'--customize-hook=chroot "$1" useradd --create-home --shell /bin/bash {USER}',
            release=release))
        as_root("cp", "/etc/resolv.conf", "/etc/hosts", root.path / "etc")
        as_root("cp", ssl.get_default_verify_paths().cafile, f"{root.path}{AUTHORITIES}")
        for home in ("root", f"home/{USER}"):
            copy_checkout(root.path / home / "tine")
        root.run(f"echo '{USER} ALL=(ALL) NOPASSWD:ALL' > /etc/sudoers.d/{USER};"
                 f"chown -R {USER}: /home/{USER}; git init -q; git add .")
        root.run("git init -q; git add .", USER)
        yield root
    finally:
        as_root("rm", "-rf", "--one-file-system", folder)
