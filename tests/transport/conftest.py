import subprocess

import grpc
import pytest

from interop import PATIENCE_S, PROGRAMS, stubs
from raw_http2 import RawClient


@pytest.fixture
def socket_path(tmp_path_factory):
    return tmp_path_factory.mktemp("socket") / "s"


@pytest.fixture
def server(socket_path):
    """Must exit cleanly, which under the sanitizers also means without a leak."""
    command = [PROGRAMS / "interop-server", socket_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            yield process
            process.terminate()
            assert process.wait(PATIENCE_S) == 0
        finally:
            process.kill()


@pytest.fixture
def channel(server, socket_path):
    with grpc.insecure_channel(f"unix:{socket_path}") as opened:
        yield opened


@pytest.fixture
def stub(channel):
    return stubs.TestServiceStub(channel)


@pytest.fixture
def raw(server, socket_path):
    client = RawClient(socket_path)
    yield client
    client.socket.close()
