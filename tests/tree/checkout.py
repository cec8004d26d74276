"""The project's own files, whether or not git is there."""
import os
import pathlib

ROOT = pathlib.Path(__file__).resolve().parents[2]


def files(*suffixes):
    """Leaves out what building, packaging and testing put beside them."""
    for folder, folders, names in os.walk(ROOT):
        folder = pathlib.Path(folder)
        made = ("build", "obj-") if folder == ROOT else ()
        folders[:] = [name for name in folders if not name.startswith((".", "node_modules", *made))]
        yield from (folder / name for name in sorted(names) if name.endswith(suffixes))
