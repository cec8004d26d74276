"""image build: what is sent, and what is shown."""
import io
import os
import tarfile

import pytest

COPYING = "FROM base\nCOPY . /app\n"
IMAGE = {"image": {"name": "app"}}


@pytest.fixture
def builder(engine):
    """Answers once it has all the input."""
    engine.events = [IMAGE]
    engine["Images.Build"] = lambda requests, context: list(requests) and engine.events
    return engine


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def received(builder):
    """The first request and the archive of the latest call."""
    start, *rest = builder.requests["Images.Build"]
    builder.requests["Images.Build"].clear()
    data = b"".join(request.data for request in rest)
    return start.start, tarfile.open(fileobj=io.BytesIO(data)) if data else None


def test_the_context_arrives_whole(tine, builder, tmp_path):
    long = "d" * 120 + "/" + os.fsdecode(b"caf\xe9")
    write(tmp_path, {"Dockerfile": COPYING, long: "x" * 300_000, "n" * 100: ""})
    (tmp_path / long).chmod(0o4751)
    os.utime(tmp_path / long, (0, 1 << 33))
    (tmp_path / "link").symlink_to("/" + long)
    os.link(tmp_path / long, tmp_path / "hard")
    os.mkfifo(tmp_path / "fifo")

    assert tine("image", "build", tmp_path, "--name", "app")[0] == "app\n"

    start, archive = received(builder)
    assert (start.name, start.dockerfile) == ("app", COPYING.encode())
    assert set(archive.getnames()) == {"Dockerfile", "d" * 120, long, "n" * 100, "link", "hard",
                                       "fifo"}
    assert archive.extractfile(long).read() == archive.extractfile("hard").read() == b"x" * 300_000
    assert (archive.getmember(long).mode, archive.getmember(long).mtime) == (0o4751, 1 << 33)
    assert archive.getmember("link").linkname == "/" + long
    assert archive.getmember("fifo").isfifo()


def test_user_attributes_of_any_name_are_sent(tine, builder, tmp_path):
    write(tmp_path, {"Dockerfile": COPYING, "folder/file": ""})
    os.setxattr(tmp_path / "folder/file", b"user.a=%\xe9", b"\0\xff\n")
    os.setxattr(tmp_path / "folder", "user.empty", b"")

    tine("image", "build", tmp_path)

    records = {member.name: member.pax_headers for member in received(builder)[1]}
    assert records["folder/file"]["LIBARCHIVE.xattr.user.a%3D%25%E9"] == "AP8K"
    assert records["folder"]["LIBARCHIVE.xattr.user.empty"] == ""


def test_a_file_that_shrinks_while_it_is_sent_fails_the_build(tine, engine, tmp_path):
    write(tmp_path, {"Dockerfile": COPYING, "large": ""})
    os.truncate(tmp_path / "large", 1 << 30)

    def shrink(requests, context):
        for request in requests:
            if request.data.count(0) > 20_000:  # more than headers and padding have
                os.truncate(tmp_path / "large", 0)
        return [IMAGE]
    engine["Images.Build"] = shrink

    assert f"{tmp_path}/large changed its size" in tine.error("image", "build", tmp_path)


def test_what_is_ignored_is_never_sent(tine, builder, tmp_path):
    write(tmp_path, {"Dockerfile": COPYING, "other": COPYING, "other.dockerignore": "*\n!a.key",
                     ".dockerignore": "**/*.key\nbuild\n!build/*/keep\nother*\n.docker*",
                     "a.key": "", "src/b.key": "", "build/x/keep": "", "build/x/drop": ""})

    tine("image", "build", tmp_path / "Dockerfile")
    assert set(received(builder)[1].getnames()) == {"Dockerfile", "src", "build/x/keep"}
    tine("image", "build", tmp_path / "other")
    assert received(builder)[1].getnames() == ["a.key"]
    tine("image", "build", "-", "--context", tmp_path / "src", stdin=COPYING.encode())
    assert received(builder)[1].getnames() == ["b.key"]

    write(tmp_path, {"Dockerfile": "FROM base\n# COPY\nRUN copy"})
    tine("image", "build", tmp_path)
    assert received(builder)[1] is None


def test_steps_and_output_go_to_stderr(tine, builder):
    builder.events = [
        {"step": {"number": 1, "count": 2, "instruction": "RUN a\x1b"}}, {"output": b"no end"},
        {"step": {"number": 2, "count": 2, "instruction": "RUN b", "cached": True}}, IMAGE]
    tine.environment["INHERITED"] = "2"

    assert tine("image", "build", "-", "--build-arg", "A=1=1", "--build-arg", "INHERITED",
                "--build-arg", "UNSET", stdin=b"FROM base") == (
        "app\n", "[1/2] RUN a\\x1b\nno end\n[2/2] RUN b (cached)\n")
    assert received(builder)[0].arguments == {"A": "1=1", "INHERITED": "2"}


def test_local_mistakes_are_named_without_an_engine(tine, tmp_path):
    assert "Dockerfile: No such file" in tine.error("image", "build", tmp_path)
    write(tmp_path, {"Dockerfile": COPYING, ".dockerignore": "a\n[b"})
    assert ".dockerignore: line 2: " in tine.error("image", "build", tmp_path)
    assert "not a folder" in tine.error("image", "build", tmp_path, "--context", tmp_path / "none")
    assert "needs --context" in tine("image", "build", "-", stdin=COPYING.encode(), status=1)[1]
