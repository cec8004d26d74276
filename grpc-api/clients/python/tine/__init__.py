"""Snapshot, suspend, resume and fork Linux VMs.

    with tine.create("build") as vm:
        print(vm.exec("gcc --version").stdout)

`tine.aio` has the same for asyncio, and `tine.types` the data that both return.
"""
import pkgutil

from . import aio as aio, types as types  # noqa: F401
from ._errors import *  # noqa: F401, F403
from ._output import ExecResult as ExecResult, Output as Output  # noqa: F401
from ._sync import *  # noqa: F401, F403

# Stubs that protoc has generated elsewhere on the path are `tine.v1`, which this must not hide.
__path__ = pkgutil.extend_path(__path__, __name__)  # noqa: F405
