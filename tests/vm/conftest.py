"""One home for each worker, so that `base` is built once and booted once for each size."""
import fcntl
import importlib
import os
import sys
import types

import grpc
import pytest
from grpc_tools import protoc

import sanitizers
from harness import BUILD, CHECKOUT, Tine, copy_home, disposable_home, temporary_home

LONGEST = ["browser", "build_image", "crashes", "import", "network", "compare", "files", "power",
           "upkeep", "dockerfile", "fork", "replay", "snapshot", "explore", "secrets", "timers",
           "processes", "engine", "audit", "pool", "bundles", "ports", "full_disk", "python", "mcp",
           "random"]


def pytest_configure(config):
    config.addinivalue_line("markers", "unsanitized: runs the engine as it is built for users")


def pytest_collection_modifyitems(items):
    """Workers take whole files in this order, so that no long one is left to run alone."""
    def rank(item):
        subject = item.path.stem.removeprefix("test_")
        return (LONGEST + [subject]).index(subject), item.path.parent.name != "vm"
    items.sort(key=rank)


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
def seed(tmp_path_factory):
    """A stopped home in which `base` is built and booted. The first worker to ask makes it."""
    run = tmp_path_factory.getbasetemp()
    seed = (run.parent if "PYTEST_XDIST_WORKER" in os.environ else run) / "seed"
    with open(seed.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not seed.exists():
            with temporary_home("base") as tine:
                tine.run("create")
                tine.clear()
                tine.run("engine", "stop")
                copy_home(tine.home, seed)
    return seed


@pytest.fixture(scope="session")
def shared_home(seed):
    with temporary_home("base") as tine:
        if not tine.home.exists():
            copy_home(seed, tine.home)
        # Tests compare what is there before and after, so nothing may go by itself.
        (tine.home / "tine.conf").write_text("gc-delay = never\n")
        yield tine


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
