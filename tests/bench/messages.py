"""Python classes for the API's messages and the agent's, generated from the .proto files."""
import functools
import importlib
import sys
import tempfile
import types
from pathlib import Path
from typing import Any

from common import CHECKOUT, run_program


def _generate(root: Path, *files: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        run_program(sys.executable, "-m", "grpc_tools.protoc", f"-I{root}",
                    f"--python_out={folder}", f"--grpc_python_out={folder}",
                    *(root / f"{file}.proto" for file in files))
        sys.path.insert(0, folder)
        modules = [importlib.import_module(file.replace("/", ".") + suffix)
                   for file in files for suffix in ("_pb2", "_pb2_grpc")]
        sys.path.remove(folder)
    return types.SimpleNamespace(**{k: v for module in modules for k, v in vars(module).items()})


@functools.cache
def api() -> Any:
    """Every message and stub that the benchmark needs of tine.v1, by its name."""
    return _generate(CHECKOUT / "grpc-api/proto", "tine/v1/vms", "tine/v1/processes")


@functools.cache
def agent() -> Any:
    return _generate(CHECKOUT / "guest-agent/wire", "agent")
