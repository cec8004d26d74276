"""The host's side of workload.pl."""
import pathlib
import socket
import struct
import subprocess
import tempfile

import nbd

from harness import BUILD, WAIT_TIMEOUT_S, wait_for

PORT = 7000
SLOTS = 32
BLOCK_BYTES = 4096
EMPTY = (0,) * SLOTS


def start(vm):
    """Its memory begins as a copy of its disk."""
    program = pathlib.Path(__file__).with_suffix(".pl").read_text()
    process = vm.tine.run("exec", vm, "-d", "--", "perl", "-e", program, PORT, SLOTS).stdout.strip()
    assert wait_for(lambda: vm.tine.run("proc", "logs", vm, process).stdout) == "ready\n"


def added(ring, number):
    return tuple(number if slot == number % SLOTS else old for slot, old in enumerate(ring))


def command_to_add(address, number):
    """It exits with 0 only if the guest has flushed the number."""
    device = "/dev/tcp/" + address.replace(":", "/")
    return ["bash", "-c", f"exec 3<>{device} && echo {number} >&3 && read -r -u 3"]


def request(address, line):
    host, port = address.split(":")
    with socket.create_connection((host, port), WAIT_TIMEOUT_S) as connection:
        connection.sendall(line + b"\n")
        return tuple(map(int, connection.makefile().readline().split()))


def ask(address):
    numbers = request(address, b"ask")
    memory, disk = numbers[:SLOTS], numbers[SLOTS:]
    assert len(disk) == SLOTS and memory == disk, f"memory has {memory}, and the disk {disk}"
    return memory


def locate(address):
    return request(address, b"where")


def read_disk(tine, disk, size_bytes, blocks):
    """The ring in a disk's folder, through a disk server. It spares a boot."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        export = pathlib.Path(folder, disk.name)
        export.write_bytes(struct.pack("Q", size_bytes) + bytes(disk) + b"\0")
        listener.bind(f"{folder}/socket")
        listener.listen()
        argv = ["sh", "-c", 'exec "$@" 3<&0', "sh", BUILD / "tine-disks", tine.home / "store",
                folder]
        with subprocess.Popen(argv, stdin=listener, env=tine.environment) as server:
            try:
                client = nbd.NBD()
                client.set_export_name(export.name)
                client.connect_unix(listener.getsockname())
                contents = [client.pread(BLOCK_BYTES, block * BLOCK_BYTES) for block in blocks]
            finally:
                server.kill()
    assert all(content == content[:8] * (BLOCK_BYTES // 8) for content in contents)
    return tuple(int(content[:8]) for content in contents)
