"""A network of a test's own, with its own /etc/hosts and name server, and no way out.

Run as a program, this is the process that holds the namespaces and makes sockets in them."""
import json
import os
import socket
import subprocess
import sys

# Routed to the loopback without being on it, so to the engine they are other machines'.
ELSEWHERE = ("11.0.0.0/24", "10.7.0.0/16", "169.254.7.0/24", "2a00:7::/64")
OWN_ADDRESS = "11.0.1.1"

SETUP = f"""
ip link set lo up
ip address add {OWN_ADDRESS}/32 dev lo
for range in {' '.join(ELSEWHERE)}; do ip route add local $range dev lo; done
echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start
for file in hosts nsswitch.conf resolv.conf; do mount --bind "$1/$file" /etc/$file; done
exec "$2" "$3"
"""


class Namespace:
    def __init__(self, folder):
        self.hosts = folder / "hosts"
        self.hosts.touch()
        (folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files dns\n")
        (folder / "resolv.conf").write_text("nameserver 127.0.0.1\nsearch .\n")

        root = os.geteuid() == 0
        self.channel, theirs = socket.socketpair()
        with theirs:
            self.holder = subprocess.Popen(
                ["unshare", *([] if root else ["--map-current-user", "--keep-caps"]), "--net",
                 "--mount", "sh", "-ec", SETUP, "sh", folder, sys.executable, __file__],
                stdin=theirs)
        self.socket(socket.SOCK_DGRAM).close()
        self.wrapper = ["nsenter", f"--target={self.holder.pid}", "--net", "--mount",
                        *([] if root else ["--user", "--preserve-credentials"])]

    def socket(self, kind, family=socket.AF_INET):
        self.channel.send(json.dumps({"socket": [family, kind]}).encode())
        return socket.socket(fileno=socket.recv_fds(self.channel, 1, 1)[1][0])

    def bind(self, kind, port):
        """To every address, of both families."""
        bound = self.socket(kind, socket.AF_INET6)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        bound.bind(("::", port))
        return bound

    def run(self, *command):
        """Starts a program with the holder's rights over the namespaces, and waits for it."""
        self.channel.send(json.dumps({"run": command}).encode())
        assert self.channel.recv(1) == b"."

    def close(self):
        self.channel.close()
        self.holder.wait()


if __name__ == "__main__":
    channel = socket.socket(fileno=0)
    while request := json.loads(channel.recv(4096) or "{}"):
        if "run" in request:
            subprocess.run(request["run"], check=True)
            channel.send(b".")
            continue
        with socket.socket(*request["socket"]) as made:
            socket.send_fds(channel, [b"."], [made.fileno()])
