"""One home for all the tests, so that `base` is built once and booted once for each size."""
import importlib
import os
import pathlib
import shutil
import sys
import tempfile
import types

import grpc
import pytest
from grpc_tools import protoc

from harness import CHECKOUT, Tine


@pytest.fixture(scope="session")
def empty_home():
    """It lies under a private folder, which QEMU's user cannot enter."""
    kept = os.environ.get("TINE_TEST_HOME")
    folder = pathlib.Path(tempfile.mkdtemp(prefix="tine-test-", dir="/var/tmp"))
    tine = Tine(kept or folder / "home")
    try:
        yield tine
    finally:
        tine.clear()
        tine.run("engine", "stop")
        shutil.rmtree(folder)


@pytest.fixture(scope="session")
def shared_home(empty_home):
    empty_home.run("create")
    empty_home.clear()
    return empty_home


@pytest.fixture
def tine(shared_home):
    """Whatever a test did, removing its VMs must leave no process, disk or export."""
    yield shared_home
    shared_home.clear()
    assert shared_home.qemu_pids() == []
    assert shared_home.vm_files() == []


@pytest.fixture
def vm(tine):
    return tine.create("--name", "main")


@pytest.fixture(scope="session")
def messages(tmp_path_factory):
    """Modules generated from the published .proto files."""
    out = tmp_path_factory.mktemp("generated")
    root = CHECKOUT / "grpc-api/proto"
    assert protoc.main(["protoc", f"-I{root}", f"--python_out={out}", f"--grpc_python_out={out}",
                        *map(str, root.glob("tine/v1/*.proto"))]) == 0
    sys.path.insert(0, str(out))
    return [importlib.import_module(f"tine.v1.{path.stem}") for path in out.glob("tine/v1/*.py")]


@pytest.fixture
def api(tine, messages):
    """Every message by its name, and a stub for each service."""
    socket = tine.json("engine start")["socket"]
    with grpc.insecure_channel(f"unix:{socket}") as channel:
        names = {name: value for module in messages for name, value in vars(module).items()}
        stubs = {name.removesuffix("Stub").lower(): stub(channel)
                 for name, stub in names.items() if name.endswith("Stub")}
        yield types.SimpleNamespace(**names | stubs, channel=channel)
