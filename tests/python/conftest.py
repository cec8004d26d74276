import pathlib
import sys

import pytest

sys.path.append(str(pathlib.Path(__file__).parents[1] / "cli"))

from scripted_engine import Engine  # noqa: E402


@pytest.fixture
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture
def engine(home):
    scripted = Engine(home / "tine.sock")
    scripted["Vms.Inspect"] = {"vm": {"id": "1", "name": "main"}}
    yield scripted
    scripted.server.stop(None).wait()


@pytest.fixture
def client(sdk, home, engine):
    with sdk.Client(home=home) as client:
        yield client


@pytest.fixture
def vm(client):
    return client.get_vm("main")
