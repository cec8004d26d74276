"""Folders depend one way."""
import graphlib
import pathlib
import re

from checkout import ROOT, files


def uses():
    """Yields each C file and what it includes of ours, as the parts of their paths."""
    for source in files(".c", ".h"):
        for header in re.findall(r'^#include "(.+)"', source.read_text(), re.MULTILINE):
            yield source.relative_to(ROOT).parts, pathlib.PurePath(header).parts


def test_a_top_folder_uses_only_those_before_it_in_the_build():
    order = re.findall(r"^subdir\('(.+)'\)", (ROOT / "meson.build").read_text(), re.MULTILINE)

    assert ["/".join(user) + " includes " + "/".join(used) for user, used in uses()
            if order.index(used[0]) > order.index(user[0])] == []


def test_sibling_folders_form_no_cycle():
    """A folder's own files are left out: some serve its sub-folders, and some join them up."""
    graph = graphlib.TopologicalSorter()
    for user, used in uses():
        for depth in range(1, min(len(user), len(used))):
            if user[:depth] != used[:depth]:
                graph.add("/".join(user[:depth]), "/".join(used[:depth]))
                break

    order = list(graph.static_order())  # a CycleError names the folders

    assert order.index("engine/vm") < order.index("engine/operations")
