import importlib.util
import pathlib
import subprocess
import sys

import pytest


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
