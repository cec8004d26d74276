"""Makes the archives and layouts that the tests import, sound or not."""
import gzip
import hashlib
import io
import json
import tarfile

MEDIA = "application/vnd.oci.image."


def entry(name, kind=tarfile.REGTYPE, data=b"", attributes=None, **fields):
    """`fields` are TarInfo's."""
    info = tarfile.TarInfo(name)
    info.type, info.size, info.mtime = kind, len(data), 1700000000
    info.mode = 0o755 if kind == tarfile.DIRTYPE else 0o644
    info.pax_headers = {f"SCHILY.xattr.{key}": value.decode(errors="surrogateescape")
                        for key, value in (attributes or {}).items()}
    for field, value in fields.items():
        setattr(info, field, value)
    return info, data


def file(name, data=b"", **fields):
    return entry(name, data=data, **fields)


def folder(name, **fields):
    return entry(name, tarfile.DIRTYPE, **fields)


def symlink(name, target, **fields):
    return entry(name, tarfile.SYMTYPE, linkname=str(target), **fields)


def hard_link(name, target):
    return entry(name, tarfile.LNKTYPE, linkname=str(target))


def tar(*entries):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return output.getvalue()


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def blob_name(descriptor):
    return "blobs/" + descriptor["digest"].replace(":", "/")


def pack(data):
    return gzip.compress(data, 1, mtime=0)


class Layout:
    """An OCI layout. `files` maps its names to their content."""

    def __init__(self):
        self.files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}
        self.listed = []

    def blob(self, kind, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        descriptor = {"mediaType": MEDIA + kind, "digest": digest(data), "size": len(data)}
        self.files[blob_name(descriptor)] = data
        return descriptor

    def image(self, *layers, compress=pack, **config):
        """Returns the descriptor of its manifest."""
        rootfs = {"type": "layers", "diff_ids": [digest(layer) for layer in layers]}
        self.config = self.blob("config.v1+json",
                                {"os": "linux", "architecture": "amd64", "rootfs": rootfs} | config)
        self.layers = [self.blob("layer.v1.tar+gzip", compress(layer)) for layer in layers]
        return self.blob("manifest.v1+json",
                         {"schemaVersion": 2, "config": self.config, "layers": self.layers})

    def list(self, descriptor, tag="latest"):
        self.listed.append(descriptor | {"annotations": {"org.opencontainers.image.ref.name": tag}})
        self.files["index.json"] = json.dumps({"schemaVersion": 2,
                                               "manifests": self.listed}).encode()
        return self

    def archive(self, *others):
        return tar(*(file(name, data) for name, data in self.files.items()), *others)

    def save(self, path):
        for name, data in self.files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(data)
        return path


def layout_of(*layers, **config):
    layout = Layout()
    return layout.list(layout.image(*layers, **config))
