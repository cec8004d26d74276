"""A patch, from a scripted engine."""
import pytest


def test_a_patch_warns_of_the_files_that_it_leaves_out(engine, client):
    engine["Branches.Patch"] = [{"data": b"one"}, {"data": b"two"}, {"ignored_files": 3}]

    with pytest.warns(UserWarning, match="git ignores them: 3; include_ignored"):
        assert client.patch("before", "after") == b"onetwo"
