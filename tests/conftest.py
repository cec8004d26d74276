"""Which tests run and in what order, and the fixtures that several folders use."""
import importlib.util
import pathlib
import subprocess
import sys

import pytest

# Files of tests/vm, the longest first, so that no long test is left to run alone at the end.
LONGEST = ["crashes", "browser", "build_image", "image_updates", "dockerfile", "import",
           "network", "compare", "power", "upkeep", "files", "fork", "replay"]

# These take too long for CI, and run only when they are named.
ON_REQUEST = {"hosts", "kvm"}


def pytest_addoption(parser):
    parser.addoption("--suite", action="append", default=[], metavar="NAME",
                     help="run only this suite's tests; `default` has those that name no suite")


def pytest_configure(config):
    config.addinivalue_line("markers", "suite(name): runs in that suite, not in `./dev test`")
    config.addinivalue_line("markers", "unsanitized: runs the engine as it is built for users")


def suite_of(item):
    mark = item.get_closest_marker("suite")
    return mark.args[0] if mark else "default"


def shares_fixture(item):
    """Whether it uses a fixture that is made once for its file."""
    return any(definitions[-1].scope == "module"
               for definitions in item._fixtureinfo.name2fixturedefs.values())


def rank(item):
    """The seeds are begun first, and the tests that need no guest fill the wait for them.

    Within a file, the tests that share a fixture come last, since the fixture lives until the
    worker leaves the file, and its VMs would be in the way of the others."""
    subject = item.path.stem.removeprefix("test_")
    if item.path.parent.name != "vm":
        place = -1
    elif subject == "seeds":
        place = -2
    else:
        place = (LONGEST + [subject]).index(subject)
    return place, item.path, shares_fixture(item)


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(config, items):
    """Workers take one test at a time, except that one takes all that share a fixture."""
    suites = config.getoption("suite") or set(map(suite_of, items)) - ON_REQUEST
    config.hook.pytest_deselected(items=[item for item in items if suite_of(item) not in suites])
    items[:] = [item for item in items if suite_of(item) in suites]
    items.sort(key=rank)
    for item in filter(shares_fixture, items):
        item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.fixture(scope="session")
def python_path(tmp_path_factory):
    """A folder with the Python package, as it is installed."""
    folder = tmp_path_factory.mktemp("python")
    generator = pathlib.Path(__file__).parents[1] / "grpc-api/clients/python/generator"
    subprocess.run([sys.executable, generator, folder], check=True)
    return folder


@pytest.fixture(scope="session")
def sdk(python_path):
    """That package under another name, since other tests have protoc's modules as `tine.v1`."""
    spec = importlib.util.spec_from_file_location("sdk", python_path / "tine/__init__.py")
    sys.modules["sdk"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package
