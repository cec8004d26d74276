"""The file that a verb saves to holds its old content or all of the new."""
import os

import pytest

from scripted_engine import refuse


@pytest.mark.parametrize("name", ["file", "link"])
@pytest.mark.parametrize("line, method, end", [
    ("export one -o", "Bundles.Export", [{"bundle": {}}]),
    ("audit one --pcap", "Audit.DownloadCapture", []),
])
def test_a_download_that_fails_leaves_the_old_file(tine, engine, tmp_path, line, method, end, name):
    def half(request, context):
        yield {"data": b"half"}
        refuse("INTERNAL", "it broke")(request, context)

    folder = tmp_path / "out"
    folder.mkdir()
    (folder / "file").write_text("old")
    (folder / "link").symlink_to("file")

    engine[method] = half
    assert "it broke" in tine.error(*line.split(), folder / name)
    assert (folder / "file").read_text() == "old"

    engine[method] = [{"data": b"new"}, *end]
    tine(*line.split(), folder / name)
    assert (folder / "file").read_text() == "new"
    assert (folder / "link").is_symlink() and sorted(os.listdir(folder)) == ["file", "link"]
