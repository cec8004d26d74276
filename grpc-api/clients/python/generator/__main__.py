"""python3 generator FOLDER: makes FOLDER/tine, the package as it is installed.

Nothing generated is checked in, so nothing can go stale. To the sources beside this folder it adds
the types and methods of the .proto files, and the blocking client, made from the one for asyncio.
"""
import shutil
import sys
from pathlib import Path

import schema
import unawait

SOURCES = Path(__file__).resolve().parents[1] / "tine"
PROTOS = SOURCES.parents[2] / "proto"


def generate(package: Path) -> None:
    shutil.copytree(SOURCES, package, ignore=shutil.ignore_patterns("__pycache__"))
    files = schema.compile_protos(PROTOS)
    (package / "types.py").write_text(schema.write_types(files), "utf-8")
    (package / "_rpc.py").write_text(schema.write_methods(files), "utf-8")
    (package / "_schema.py").write_text(schema.write_descriptors(files), "utf-8")
    for source in (package / "aio").glob("*.py"):
        twin = package / "_sync" / source.name
        if not twin.exists():
            twin.write_text(unawait.translate(source.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 2 or Path(sys.argv[1], "tine").exists():
        sys.exit("usage: python3 generator FOLDER, where FOLDER/tine does not exist yet")
    generate(Path(sys.argv[1], "tine"))
