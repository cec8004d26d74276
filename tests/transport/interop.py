"""The messages and stubs of interop.proto, and the test programs that speak it."""

import importlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("TINE_BUILD", HERE.parents[1] / "build"))
PROGRAMS = BUILD / "tests/transport"
# How long a test waits before it calls something a hang.
PATIENCE_S = 60
MIB = 1024 * 1024
SPECIAL_TEXT = "\t\ntest with whitespace\r\nand Unicode BMP \u263a and non-BMP \U0001f608\t\n"


def generate():
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [sys.executable, "-m", "grpc_tools.protoc", f"-I{HERE}", f"--python_out={folder}",
             f"--grpc_python_out={folder}", "interop.proto"],
            check=True,
        )
        sys.path.insert(0, folder)
        modules = [importlib.import_module(name) for name in ("interop_pb2", "interop_pb2_grpc")]
        sys.path.remove(folder)
        return modules


messages, stubs = generate()


def payload(size):
    return messages.Payload(body=bytes(size))


def ask_for(*sizes, **fields):
    """A streaming request for responses of these sizes."""
    return messages.StreamingRequest(response_parameters=[{"size": s} for s in sizes], **fields)


def observe_until(stub, condition):
    """Asks the server what it has seen until `condition` holds of that."""
    deadline = time.monotonic() + PATIENCE_S
    while not condition(seen := stub.Observe(messages.Empty(), timeout=PATIENCE_S)):
        assert time.monotonic() < deadline, seen
    return seen
