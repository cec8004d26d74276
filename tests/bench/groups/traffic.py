"""Commands, files and connections, between the host and a running VM."""
import random
import socket
import struct
from collections.abc import Iterator

from client import Vm
from common import MIB, TIMEOUT_S, BenchError, timed
from guest import PAYLOAD
from messages import api
from report import Row
from session import Session

SIZE_MIB = 32
PORT = 7000
CALLS_A_ROUND = 10


def _rate(time_ms: float) -> float:
    return SIZE_MIB / time_ms * 1000


def _calls(session: Session, vm: Vm) -> Iterator[Row]:
    calls = range(CALLS_A_ROUND * len(session.rounds))
    vm.run("true")
    yield Row("`exec` of `true`, round trip", "ms",
              [timed(lambda: vm.run("true"))[0] for _ in calls])
    yield Row("The `tine` command's own start, with one call that does nothing", "ms",
              [timed(lambda: vm.engine.command("engine", "status"))[0] for _ in calls])


def _copies(session: Session, vm: Vm, data: bytes) -> Iterator[Row]:
    sent, received = session.work / "sent", session.work / "received"
    there = f"{vm.id}:{PAYLOAD}/copy"
    sent.write_bytes(data)
    inward, outward = [], []
    for _ in session.rounds:
        inward.append(_rate(timed(lambda: vm.engine.command("cp", sent, there))[0]))
        outward.append(_rate(timed(lambda: vm.engine.command("cp", there, received))[0]))
        if received.read_bytes() != data:
            raise BenchError("a file came back changed")
        received.unlink()
        vm.run("rm", f"{PAYLOAD}/copy")
    yield Row("`cp` into the guest", "MiB/s", inward)
    yield Row("`cp` out of the guest", "MiB/s", outward)


def _exchange(address: str, data: bytes, wanted_mib: int) -> None:
    """With payload/ports.pl."""
    host, _, port = address.rpartition(":")
    with socket.create_connection((host, int(port)), TIMEOUT_S) as peer:
        peer.sendall(bytes([wanted_mib]))
        peer.sendall(data)
        peer.shutdown(socket.SHUT_WR)
        with peer.makefile("rb") as stream:
            count, answer = stream.read(8), stream.read()
    if count != struct.pack("<Q", 1 + len(data)) or len(answer) != wanted_mib * MIB:
        raise BenchError("a forward lost bytes")


def _forwards(session: Session, vm: Vm, data: bytes) -> Iterator[Row]:
    vm.run(f"{PAYLOAD}/ports.pl", PORT)
    request = api().AddForwardRequest(vm=vm.id, port=PORT)
    address = vm.engine.ports.AddForward(request, timeout=TIMEOUT_S).address
    yield Row("`forward` into the guest", "MiB/s",
              [_rate(timed(lambda: _exchange(address, data, 0))[0]) for _ in session.rounds])
    yield Row("`forward` out of the guest", "MiB/s",
              [_rate(timed(lambda: _exchange(address, b"", SIZE_MIB))[0]) for _ in session.rounds])


def measure(session: Session) -> Iterator[Row]:
    data = random.randbytes(SIZE_MIB * MIB)
    with session.engine() as engine:
        vm = session.restored_vm(engine)
        session.check(vm)
        yield from _calls(session, vm)
        yield from _copies(session, vm, data)
        yield from _forwards(session, vm, data)
