"""Python source for what the .proto files declare.

protoc's own modules are of no use to a library: they have no types that a checker can follow, they
are tied to a range of protobuf's releases, and they claim names in a pool that the process shares.
"""
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2

Field = descriptor_pb2.FieldDescriptorProto

# Bytes on the wire, since Linux allows any, and `str` in Python, as os.listdir() gives them.
NAME_FIELDS = ("command", "destination", "link_target", "name", "path", "paths", "source")
# For these, absent and empty mean the same, so they are never None.
PLAIN_MESSAGES = ("ImageConfig", "Machine", "Policy", "Schedule")
# Secret, or too long to print.
UNPRINTED_FIELDS = ("jpeg", "png", "token", "value")

SCALARS = {
    Field.TYPE_BOOL: ("bool", "False"),
    Field.TYPE_BYTES: ("bytes", 'b""'),
    Field.TYPE_DOUBLE: ("float", "0.0"),
    Field.TYPE_INT32: ("int", "0"),
    Field.TYPE_INT64: ("int", "0"),
    Field.TYPE_STRING: ("str", '""'),
    Field.TYPE_UINT32: ("int", "0"),
    Field.TYPE_UINT64: ("int", "0"),
}

TYPES_HEAD = '''"""The messages and enums of tine.v1, generated from its .proto files."""
from __future__ import annotations

import dataclasses
import typing
'''


def compile_protos(root: Path) -> Any:
    """Each file's descriptor, after those that it imports."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "descriptors")
        names = sorted(path.relative_to(root).as_posix() for path in root.glob("tine/v1/*.proto"))
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", "-I.", f"-o{output}",
                        "--include_imports", "--include_source_info", *names], cwd=root, check=True)
        return descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes()).file


def short_name(type_name: str) -> str:
    return type_name.rpartition(".")[2]


def docstring(file: Any, *path: int) -> Iterator[str]:
    for location in file.source_code_info.location:
        if tuple(location.path) == path and location.leading_comments:
            text = textwrap.dedent(location.leading_comments).strip()
            text = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\n    ")
            yield f'    """{text}"""'


def element(field: Any) -> tuple[str, str]:
    """The type of one value, and its default."""
    if field.type == Field.TYPE_MESSAGE:
        return short_name(field.type_name), "None"
    if field.type == Field.TYPE_ENUM:
        return short_name(field.type_name), '"unspecified"'
    if field.type == Field.TYPE_BYTES and field.name in NAME_FIELDS:
        return SCALARS[Field.TYPE_STRING]
    return SCALARS[field.type]


def declare_field(message: Any, field: Any) -> str:
    kind, default = element(field)
    maps = {nested.name: nested.field for nested in message.nested_type}
    if kind in maps:
        key, value = (element(part)[0] for part in maps[kind])
        return f"dict[{key}, {value}] = dataclasses.field(default_factory=dict)"
    if field.label == Field.LABEL_REPEATED:
        return f"list[{kind}] = dataclasses.field(default_factory=list)"
    if field.HasField("oneof_index") or (default == "None" and kind not in PLAIN_MESSAGES):
        return f"{kind} | None = None"
    if kind in PLAIN_MESSAGES:
        return f"{kind} = dataclasses.field(default_factory=lambda: {kind}())"
    if field.name in UNPRINTED_FIELDS:
        return f"{kind} = dataclasses.field(default={default}, repr=False)"
    return f"{kind} = {default}"


def declare_enum(enum: Any) -> str:
    prefix = enum.value[0].name.removesuffix("UNSPECIFIED")
    words = [value.name.removeprefix(prefix).lower() for value in enum.value]
    return f"\n\n{enum.name} = typing.Literal{words}"


def declare_message(file: Any, index: int) -> Iterator[str]:
    message = file.message_type[index]
    place = (file.MESSAGE_TYPE_FIELD_NUMBER, index)
    yield f"\n\n@dataclasses.dataclass(frozen=True, kw_only=True)\nclass {message.name}:"
    yield from docstring(file, *place)
    for number, field in enumerate(message.field):
        yield f"    {field.name}: {declare_field(message, field)}"
        yield from docstring(file, *place, message.FIELD_FIELD_NUMBER, number)
    if not message.field:
        yield "    pass"


def write_types(files: Any) -> str:
    lines = [TYPES_HEAD]
    for file in files:
        lines += map(declare_enum, file.enum_type)
        for index in range(len(file.message_type)):
            lines += declare_message(file, index)
    return "\n".join(lines) + "\n"


def write_methods(files: Any) -> str:
    lines = ['"""The methods of tine.v1, generated from its .proto files."""',
             "from . import types", "from ._codec import Method"]
    for file in files:
        for service in file.service:
            lines.append(f"\n\nclass {service.name}:")
            lines += (f'    {method.name} = Method("/{file.package}.{service.name}/{method.name}", '
                      f"types.{short_name(method.input_type)}, "
                      f"types.{short_name(method.output_type)})" for method in service.method)
    return "\n".join(lines) + "\n"


def write_descriptors(files: Any) -> str:
    lines = ['"""The descriptors of tine.v1, generated from its .proto files."""',
             f"NAME_FIELDS = {NAME_FIELDS}", "FILES = ["]
    for file in files:
        bare = type(file).FromString(file.SerializeToString())
        bare.ClearField("source_code_info")
        lines.append(f"    {bare.SerializeToString()!r},")
    return "\n".join(lines) + "\n]\n"
