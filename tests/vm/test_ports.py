"""Forwards lead to a guest's ports, and last."""
import base64
import concurrent.futures
import hashlib
import os
import random
import socket
import subprocess
import sys

import pytest

from harness import MIB, WAIT_TIMEOUT_S, disposable_home, kill, wait_for

PORT = 8000


def serve(vm, script):
    """Runs a shell script for each connection to a port of the guest's loopback."""
    vm.exec("cat > /root/handler", "-i", input=script)
    vm.detach(f"systemd-socket-activate -l 127.0.0.1:{PORT} --accept --inetd bash /root/handler")
    wait_for(lambda: vm.succeeds(f"ss -ltn | grep 127.0.0.1:{PORT}"))


def forward(tine, vm, *options):
    return tine.run("forward", vm, PORT, *options).stdout.strip()


def connect(address):
    if address.startswith("unix:"):
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(address.removeprefix("unix:"))
        return connection
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), WAIT_TIMEOUT_S)


def ask(address, request=b""):
    """Sends, shuts down writing, and only then reads."""
    with connect(address) as connection:
        connection.sendall(request)
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").read()


def test_a_forward_reaches_the_guests_loopback_and_passes_half_close_on(tine, vm, tmp_path):
    serve(vm, "md5sum")
    data = random.Random(5).randbytes(8 * MIB)
    addresses = [forward(tine, vm), forward(tine, vm, "--listen", f"unix:{tmp_path}/port")]

    for address in addresses:
        assert ask(address, data).split()[0].decode() == hashlib.md5(data).hexdigest()


def test_a_copy_of_a_home_leaves_the_originals_sockets_alone(own_home, tmp_path):
    vm = own_home.create()
    forward(own_home, vm, "--listen", f"unix:{tmp_path}/port")
    own_home.run("engine", "stop", "--suspend")

    with disposable_home(own_home.home) as copy:
        own_home.run("engine", "start")
        before = (tmp_path / "port").stat()
        copy.run("engine", "start")
        forward(copy, vm, "--listen", f"unix:{tmp_path}/other")

        assert (tmp_path / "port").stat().st_ctime_ns == before.st_ctime_ns
        assert (tmp_path / "other").resolve().is_relative_to(copy.home)


def test_a_forward_carries_many_connections_at_once(tine, vm):
    serve(vm, "exec cat")
    address = forward(tine, vm)
    requests = [b"%d" % number * 5000 for number in range(40)]

    with concurrent.futures.ThreadPoolExecutor(20) as pool:
        assert list(pool.map(lambda request: ask(address, request), requests)) == requests


def test_a_forward_stays_the_same_over_suspend_rollback_and_restart(tine, vm):
    serve(vm, "hostname")
    address = forward(tine, vm)
    [child] = tine.fork(vm)
    assert child.inspect()["forwards"] == []

    tine.run("suspend", vm)
    tine.run("resume", vm)
    assert ask(address) == b"main\n"
    tine.run("rollback", vm, tine.snapshot(child))
    assert ask(address) == b"main\n"
    kill(tine.engine_pid())
    tine.run("engine", "start")
    assert ask(address) == b"main\n"

    assert forward(tine, vm) == address
    assert [entry["address"] for entry in vm.inspect()["forwards"]] == [address]
    forward(tine, vm, "--remove")
    with pytest.raises(ConnectionRefusedError):
        connect(address)


WEBSOCKET_ECHO = r"""
while read -r name value && [[ $name != $'\r' ]]; do
    [[ $name == Sec-WebSocket-Key: ]] && key=${value%$'\r'}
done
accept=$(printf %s258EAFA5-E914-47DA-95CA-C5AB0DC85B11 "$key" | openssl sha1 -binary | base64)
printf 'HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n'
printf 'Sec-WebSocket-Accept: %s\r\n\r\n' "$accept"
exec perl -e '$| = 1;
    while (read STDIN, $head, 6) {
        ($kind, $size, $mask) = unpack "C C a4", $head;
        read STDIN, $data, $size &= 127;
        print pack("C C", $kind, $size), $data ^ substr($mask x 32, 0, $size);
    }'
"""


def test_a_websocket_stays_open_while_its_vm_is_forked(tine, vm):
    serve(vm, WEBSOCKET_ECHO)
    with connect(forward(tine, vm)) as connection:
        replies = connection.makefile("rb")
        connection.sendall(b"GET / HTTP/1.1\r\nHost: guest\r\nUpgrade: websocket\r\n"
                           b"Connection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
                           b"Sec-WebSocket-Key: " + base64.b64encode(os.urandom(16)) + b"\r\n\r\n")
        assert b" 101 " in list(iter(replies.readline, b"\r\n"))[0]

        for text in (b"before", b"after!"):
            mask = os.urandom(4)
            connection.sendall(b"\x81\x86" + mask + bytes(a ^ b for a, b in zip(text, mask * 2)))
            assert replies.read(8) == b"\x81\x06" + text
            tine.fork(vm)


def ask_as_another_user(address):
    """An ordinary user borrows one of their subordinate ids."""
    wrapper = (["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] if os.geteuid() == 0
               else ["unshare", "--map-auto", "--setuid=1", "--setgid=1"])
    script = ("import socket, sys\nhost, port = sys.argv[1].split(':')\n"
              "try: print(socket.create_connection((host, int(port))).recv(99).decode(), end='')\n"
              "except ConnectionResetError: pass")
    return subprocess.run([*wrapper, sys.executable, "-c", script, address], cwd="/", check=True,
                          capture_output=True, timeout=WAIT_TIMEOUT_S).stdout


def test_other_users_cannot_use_a_forward_unless_it_is_opened_to_them(tine, vm):
    serve(vm, "echo >> /run/visits; echo welcome")
    private, shared = forward(tine, vm), forward(tine, vm, "--listen", "127.0.0.1:0")

    assert ask_as_another_user(private) == b""
    assert not vm.succeeds("test -e /run/visits")
    assert ask_as_another_user(shared) == b"welcome\n"
    assert ask(private) == b"welcome\n"


def test_an_address_in_use_is_refused(tine, vm):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = "%s:%d" % taken.getsockname()

        assert "in use" in tine.refuses("forward", vm, PORT, "--listen", address)

    assert vm.inspect()["forwards"] == []


def test_two_forwards_of_a_vm_cannot_share_an_address(tine, vm):
    address = forward(tine, vm, "--listen", "127.0.0.1:0")
    second = ("forward", vm, PORT + 1, "--listen", address)

    assert "another of its forwards" in tine.refuses(*second)

    # The address stays the first forward's even if an engine could not listen on it.
    tine.run("engine", "stop")
    with socket.create_server(("127.0.0.1", int(address.split(":")[1]))):
        tine.run("engine", "start")
        vm.exec("true")
    assert "another of its forwards" in tine.refuses(*second)
    assert [entry["port"] for entry in vm.inspect()["forwards"]] == [PORT]


def test_connect_carries_a_connection_in_a_call(vm, api):
    serve(vm, "tr a-z A-Z")

    replies = api.ports.Connect(iter([api.ConnectRequest(vm="main", port=PORT, data=b"quiet")]))

    assert b"".join(reply.data for reply in replies) == b"QUIET"
