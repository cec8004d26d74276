"""The first `create` builds a built-in image. These run first, and so make the seeds side by side.

Where the cache has an image, they only boot it. On a fresh machine they build it from nothing."""
import pytest

from harness import disposable_home


@pytest.mark.parametrize("image, source", [("base", "base"), ("browser", "started")])
def test_a_built_in_image_is_made_on_first_use(seeds, image, source):
    with disposable_home(seeds.get(image)) as tine:
        vm = tine.create(source)

        assert tine.names("images") == [image]
        assert vm.output("systemctl is-system-running") == "running"
        assert vm.output("cat /proc/sys/kernel/randomize_va_space") == "0"
        assert "norandmaps" not in vm.output("cat /proc/cmdline")  # so a user's guest has it on
