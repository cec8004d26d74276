"""Folders depend one way, and so do the files in them."""
import collections
import graphlib
import pathlib
import re

import pytest
from checkout import ROOT, files

# From the top down. An entry uses only its own row and those below. "." is the folder's own files.
LAYERS = {
    ".": ["tests", "grpc-api", "engine", "images", "snapshot", "cow-store", "guest-agent"],
    "engine": [".", "background", "operations", "core", "vm", "network audit link qemu", "host"],
    "grpc-api": ["clients", "server", "transport", "proto"],
}
COMMENT_OR_STRING = re.compile(r'/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
PUBLIC_FUNCTION = re.compile(r"^(?!static)\w[\w *]*?\b(\w+)\([^;{]*\)\n\{", re.MULTILINE)
PRIVATE_FUNCTION = re.compile(r"^static [\w *]*?\b(\w+)\(", re.MULTILINE)


def includes():
    """Yields each C file and what it includes of ours, as paths in the checkout."""
    for source in files(".c", ".h"):
        for header in re.findall(r'^#include "(.+)"', source.read_text(), re.MULTILINE):
            yield source.relative_to(ROOT), pathlib.PurePath(header)


def folder_graphs():
    """For each folder, which of its entries use which. Its own files count as one entry, "."."""
    graphs = collections.defaultdict(lambda: collections.defaultdict(set))
    for user, used in includes():
        steps = list(zip((*user.parent.parts, "."), (*used.parent.parts, ".")))
        for depth, (user_entry, used_entry) in enumerate(steps):
            if user_entry != used_entry:
                graphs[str(pathlib.PurePath(*user.parts[:depth]))][user_entry].add(used_entry)
                break
    return graphs


def find_cycle(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
        return None
    except graphlib.CycleError as error:
        return " uses ".join(map(str, reversed(error.args[1])))


@pytest.mark.parametrize("folder", LAYERS)
def test_a_layer_uses_only_those_below_it(folder):
    row = {entry: index for index, layer in enumerate(LAYERS[folder]) for entry in layer.split()}
    graph = folder_graphs()[folder]

    assert graph
    assert [f"{user} uses {used}" for user in graph for used in graph[user]
            if row[used] < row[user]] == []


def test_the_entries_of_a_folder_form_no_cycle():
    cycles = {folder: find_cycle(graph) for folder, graph in folder_graphs().items()}

    assert "engine/operations" in cycles
    assert {folder: cycle for folder, cycle in cycles.items() if cycle} == {}


def test_the_api_reaches_the_engine_only_through_its_operations():
    graph = collections.defaultdict(set)
    for user, used in includes():
        graph[str(user)].add(str(used))
    reached = [path for path in graph if path.startswith("grpc-api/")]
    for path in reached:
        reached += graph[path] - set(reached)

    assert "engine/operations/lifecycle/lifecycle.h" in reached
    assert [path for path in reached
            if path.startswith(("engine/core/", "engine/background/", "engine/vm/vm.h"))] == []


def call_graph(folder):
    """Which of a folder's .c files name a function that another of them defines."""
    code = {source.name: COMMENT_OR_STRING.sub("", source.read_text())
            for source in files(".c") if source.parent == folder}
    definer = {name: source for source, text in code.items()
               for name in PUBLIC_FUNCTION.findall(text) if name != "main"}
    return {source: {definer[word] for word in set(re.findall(r"(?<![\w.>])\w+", text))
                     - set(PRIVATE_FUNCTION.findall(text)) if word in definer} - {source}
            for source, text in code.items()}


def test_no_files_call_each_other_in_a_circle():
    folders = {source.parent for source in files(".c") if ROOT / "tests" not in source.parents}
    graphs = {str(folder.relative_to(ROOT)): call_graph(folder) for folder in folders}

    assert "vm.c" in graphs["engine/vm"]["capture.c"]
    assert {folder: cycle for folder, graph in graphs.items() if (cycle := find_cycle(graph))} == {}
