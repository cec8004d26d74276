"""The package covers the API, and installs as the manual says."""
import inspect
import re
import shutil
import subprocess
import sys
import venv
import zipfile

import pytest

from scripted_engine import ROOT, SERVICES

SOURCES = ["LICENSE", "docs/python.md", "grpc-api/proto", "grpc-api/clients/python", "meson.build",
           "pyproject.toml"]
OFFLINE = ["--no-index", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check"]


def run(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def public_names(thing):
    return {name for name in dir(thing) if name[0] != "_"}


@pytest.mark.parametrize("flavour", ["aio", "_sync"])
def test_every_rpc_has_a_method(python_path, flavour):
    source = "".join(path.read_text() for path in (python_path / "tine" / flavour).glob("*.py"))

    assert set(re.findall(r"\b_rpc\.(\w+\.\w+)", source)) == {
        f"{service.name}.{method.name}" for service in SERVICES for method in service.method}


def test_the_module_and_the_manual_have_every_method(sdk):
    classes = [getattr(sdk.aio, name) for name in sdk.aio.__all__ if name[0].isupper()]
    methods = {name for kind in classes if kind not in (sdk.aio.View, sdk.aio.Connection)
               for name in public_names(kind) if inspect.iscoroutinefunction(getattr(kind, name))}
    errors = {name for name in dir(sdk) if name.endswith("Error")}

    assert public_names(sdk.Client()) - {"close"} <= set(sdk.aio.__all__) <= public_names(sdk)
    assert methods | errors <= set(re.findall(r"\w+", (ROOT / "docs/python.md").read_text()))


def test_it_hides_no_stubs_that_protoc_made(python_path, tmp_path):
    run(sys.executable, "-m", "grpc_tools.protoc", "-I.", f"--python_out={tmp_path}",
        "tine/v1/vms.proto", cwd=ROOT / "grpc-api/proto")

    run(sys.executable, "-c", "import tine.v1.vms_pb2; tine.create, tine.v1.vms_pb2.Vm()",
        cwd=tmp_path, env={"PYTHONPATH": python_path})


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_installs_and_reaches_an_engine(engine, home, tmp_path, origin):
    python, checkout = tmp_path / "venv/bin/python", tmp_path / "checkout"
    venv.create(tmp_path / "venv", system_site_packages=True, symlinks=True)
    if origin == "wheel":
        run(python, "-m", "pip", "wheel", *OFFLINE, "--no-deps", ROOT, cwd=tmp_path)
        [target] = tmp_path.glob("tine-*-py3-none-any.whl")
        names = zipfile.ZipFile(target).namelist()
        assert len(names) == len(set(names)) and all(name.startswith("tine") for name in names)
    else:
        checkout.mkdir()
        run("cp", "-r", "--parents", *SOURCES, checkout, cwd=ROOT)
        run("git init -q && git add . && git -c user.name=test -c user.email= commit -qm Start",
            shell=True, cwd=checkout)
        target = f"git+{checkout.as_uri()}"

    run(python, "-m", "pip", "install", *OFFLINE, "--no-compile", target)
    shutil.rmtree(checkout, ignore_errors=True)

    assert run(python, "-c", "import tine; print(tine.get_vm('main'))", cwd=tmp_path,
               env={"TINE_HOME": home}) == "<Vm main>\n"
    assert list(tmp_path.glob("venv/lib/*/site-packages/tine/py.typed"))
