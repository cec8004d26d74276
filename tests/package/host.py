"""A clean Debian, booted by systemd-nspawn. It shares the network, to reach the mirrors, and has no
view of the checkout."""
import contextlib
import os
import pathlib
import select
import signal
import subprocess
import sys

from debian_root import bootstrap_command

sys.path.insert(0, str(pathlib.Path(__file__).parents[1] / "vm"))
from harness import CHECKOUT, COMMAND_TIMEOUT_S, WAIT_TIMEOUT_S, Tine, wait_for  # noqa: E402, F401

# What a small server has, and systemd-machined, with which libvirt puts QEMU in scopes.
PACKAGES = "systemd-sysv,dbus,libpam-systemd,systemd-container,adduser,man-db,bash-completion,zsh"
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
LANDLOCK = "landlock_create_ruleset landlock_add_rule landlock_restrict_self"
PROXIES = [f"{name}={os.environ[name]}" for name in ("http_proxy", "https_proxy", "no_proxy")
           if name in os.environ]


def bootstrap(root):
    subprocess.run(["unshare", "--mount", *bootstrap_command(root, PACKAGES)], check=True)


class Host:
    def __init__(self, root):
        self.root = root
        self.container = None

    def boot(self):
        with open(self.root.with_suffix(".console"), "a") as console:
            self.container = subprocess.Popen(
                ["systemd-nspawn", "--quiet", "--boot", "--directory", self.root, "--register=no",
                 "--keep-unit", "--link-journal=no", "--resolv-conf=copy-host",
                 "--console=read-only", f"--system-call-filter={LANDLOCK}"],
                stdin=subprocess.DEVNULL, stdout=console, stderr=console,
                env={**os.environ, "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1"})
        self.init = wait_for(self.find_init)
        wait_for(lambda: self.run("systemctl is-system-running --wait", check=False)
                 in ("running", "degraded"))
        # A user's namespace may mount /proc only where one is in full view, as on a real host.
        self.run("mkdir /run/proc && mount -t proc proc /run/proc")

    def find_init(self):
        assert self.container.poll() is None, self.root.with_suffix(".console").read_text()
        found = subprocess.run(["pgrep", "--parent", str(self.container.pid), "--exact", "systemd"],
                               capture_output=True, text=True)
        return found.stdout.strip()

    def shut_down(self):
        """systemd-nspawn passes this on as a request to halt in order."""
        if self.container:
            self.container.send_signal(signal.SIGTERM)
            self.container.wait(COMMAND_TIMEOUT_S)

    def entrance(self, user):
        words = ["nsenter", "--target", self.init, "--all", "env", "--ignore-environment",
                 f"PATH={PATH}", *PROXIES]
        if user == "root":
            return words
        return [*words, f"HOME=/home/{user}", "setpriv", "--reuid", user, "--regid", user,
                "--init-groups", "sh", "-c", 'XDG_RUNTIME_DIR=/run/user/$(id -u) exec "$@"', "sh"]

    def run(self, script, user="root", check=True):
        result = subprocess.run([*self.entrance(user), "bash", "-ec", script], text=True,
                                stdin=subprocess.DEVNULL, capture_output=True,
                                timeout=2 * COMMAND_TIMEOUT_S)
        assert not check or result.returncode == 0, f"{script}: {result.stdout}{result.stderr}"
        return result.stdout.strip()

    @contextlib.contextmanager
    def terminal(self, shell, user):
        """Gives a function that types keys, and waits for a text and then a prompt."""
        command = [*self.entrance(user), "env", "TERM=vt100", "script", "--quiet", "--command",
                   f"PS1='prompt> ' {shell}", "/dev/null"]

        def type_until(keys, text):
            os.write(session.stdin.fileno(), keys.encode())
            screen = ""
            while "prompt> " not in screen[screen.find(text):] or text not in screen:
                assert select.select([session.stdout], [], [], WAIT_TIMEOUT_S)[0], screen
                shown = os.read(session.stdout.fileno(), 4096)
                assert shown, screen
                screen += shown.decode(errors="replace")

        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as session:
            type_until("", "")
            yield type_until

    def tine(self, user):
        return InstalledTine(self, user)


class InstalledTine(Tine):
    """With that user's default home, in whichever boot is the present one."""

    def __init__(self, host, user):
        super().__init__("")
        self.host, self.user = host, user

    @property
    def argv(self):
        return [*self.host.entrance(self.user), "tine"]
