"""One home for each worker, which begins as a copy of the seed of `base`."""
import importlib
import os
import sys
import types

import grpc
import pytest
from grpc_tools import protoc

import sanitizers
from harness import BUILD, CHECKOUT, Tine, disposable_home
from seeds import Seeds


@pytest.fixture(scope="session", autouse=True)
def reports(tmp_path_factory):
    """Sanitizes every engine if $TINE_SANITIZED_BUILD is set. This ends after all homes have."""
    folder = tmp_path_factory.mktemp("reports")
    with pytest.MonkeyPatch.context() as patch:
        if build := os.environ.get("TINE_SANITIZED_BUILD"):
            programs = sanitizers.mix_programs(build, tmp_path_factory.mktemp("programs"))
            patch.setattr(Tine, "programs", programs)
            for name, value in sanitizers.environment(folder).items():
                patch.setenv(name, value)
        yield folder
    fail_on_reports(folder)


def fail_on_reports(folder):
    if text := sanitizers.take_reports(folder):
        pytest.fail(text, pytrace=False)


@pytest.fixture(autouse=True)
def sanitized(request, reports, monkeypatch):
    """A test marked `unsanitized`, such as one that measures memory, has the build for users."""
    if request.node.get_closest_marker("unsanitized"):
        monkeypatch.setattr(Tine, "programs", BUILD)
    yield
    fail_on_reports(reports)


@pytest.fixture(scope="session")
def seeds(tmp_path_factory):
    run = tmp_path_factory.getbasetemp()
    folder = (run.parent if "PYTEST_XDIST_WORKER" in os.environ else run) / "seeds"
    folder.mkdir(exist_ok=True)
    return Seeds(folder)


@pytest.fixture(scope="session")
def seed(seeds):
    """A stopped home in which `base` is built and booted."""
    return seeds.get("base")


@pytest.fixture(scope="session")
def shared_home(seed):
    with disposable_home(seed) as tine:
        # Tests compare what is there before and after, so nothing may go by itself.
        (tine.home / "tine.conf").write_text("gc-delay = never\n")
        yield tine
        tine.clear()
        tine.run("engine", "stop")


@pytest.fixture
def own_home(seed):
    """For a test that damages a home, or changes its settings. No engine runs in it yet."""
    with disposable_home(seed) as tine:
        yield tine


@pytest.fixture
def tine(request, shared_home):
    """Whatever a test did, removing its VMs must leave no process, disk or export."""
    if request.node.get_closest_marker("unsanitized"):
        shared_home.run("engine", "stop")
        request.addfinalizer(lambda: shared_home.run("engine", "stop"))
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
