import shutil
from contextlib import closing

import pytest

from scripted_engine import BUILD, Engine, Terminal, Tine


@pytest.fixture
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("cli") / "home"


@pytest.fixture
def tine(home):
    """A copy with no tined beside it, so that no test can start a real engine."""
    for helper in "tine-mcp", "tine-tar":
        shutil.copy(BUILD / helper, home.parent)
    with closing(Tine(home, shutil.copy(BUILD / "tine", home.parent))) as runner:
        yield runner


@pytest.fixture
def engine(home):
    home.mkdir()
    scripted = Engine(home / "tine.sock")
    yield scripted
    scripted.server.stop(None).wait()


@pytest.fixture
def terminal():
    with closing(Terminal()) as opened:
        yield opened
