"""The dataclasses of `types`, to and from the wire."""
import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from google.protobuf import descriptor_pool, message_factory

from . import _schema, types
from ._errors import InvalidArgumentError

Request = TypeVar("Request")
Response = TypeVar("Response")

# Not the default pool, where a program's own stubs of tine.v1 may be, of any version.
_POOL = descriptor_pool.DescriptorPool()
for _file in _schema.FILES:
    _POOL.AddSerializedFile(_file)

_make_class = (getattr(message_factory, "GetMessageClass", None)  # from protobuf 4.22 on
               or message_factory.MessageFactory(_POOL).GetPrototype)


@dataclasses.dataclass(frozen=True)
class Method(Generic[Request, Response]):
    path: str
    request: type[Request]
    response: type[Response]

    def encode(self, request: Request) -> bytes:
        return bytes(_to_message(request).SerializeToString())

    def decode(self, data: bytes) -> Response:
        response: Response = _from_message(_wire_class(self.response.__name__).FromString(data))
        return response

    def merge(self, parts: Iterable[Response]) -> Response:
        """Decoding concatenated protobuf messages merges them."""
        return self.decode(b"".join(_to_message(part).SerializeToString() for part in parts))


@functools.cache
def _wire_class(name: str) -> Any:
    return _make_class(_POOL.FindMessageTypeByName(f"tine.v1.{name}"))


@functools.cache
def _defaults(name: str) -> dict[str, Any]:
    return dict(vars(getattr(types, name)()))


@functools.cache
def _enum_words(enum: Any) -> dict[int, str]:
    prefix = enum.values[0].name.removesuffix("UNSPECIFIED")
    return {value.number: value.name.removeprefix(prefix).lower() for value in enum.values}


def _to_message(value: Any) -> Any:
    name = type(value).__name__
    message = _wire_class(name)()
    for key, item in vars(value).items():
        if item != _defaults(name)[key]:
            try:
                _set_field(message, message.DESCRIPTOR.fields_by_name[key], item)
            except InvalidArgumentError:
                raise
            except (TypeError, ValueError, AttributeError) as error:
                raise InvalidArgumentError(f"cannot send that as {key}: {error}") from None
    return message


def _set_field(message: Any, field: Any, value: Any) -> None:
    if isinstance(value, dict):
        getattr(message, field.name).update(value)
    elif isinstance(value, list):
        getattr(message, field.name).extend([_to_wire(field, item) for item in value])
    elif field.message_type:
        getattr(message, field.name).SetInParent()
        getattr(message, field.name).MergeFrom(_to_message(value))
    else:
        setattr(message, field.name, _to_wire(field, value))


def _to_wire(field: Any, value: Any) -> Any:
    if field.message_type:
        return _to_message(value)
    if field.enum_type:
        numbers = {word: number for number, word in _enum_words(field.enum_type).items()}
        if value not in numbers:
            raise ValueError(f"{value!r} is none of {', '.join(list(numbers)[1:])}")
        return numbers[value]
    if field.type == field.TYPE_BYTES and field.name in _schema.NAME_FIELDS:
        return value.encode(errors="surrogateescape")
    return value


def _from_message(message: Any) -> Any:
    name = message.DESCRIPTOR.name
    values: dict[str, Any] = {}
    for field, value in message.ListFields():
        default = _defaults(name)[field.name]
        if isinstance(default, dict):
            values[field.name] = dict(value)
        elif isinstance(default, list):
            values[field.name] = [_from_wire(field, item) for item in value]
        else:
            values[field.name] = _from_wire(field, value)
    return getattr(types, name)(**values)


def _from_wire(field: Any, value: Any) -> Any:
    if field.message_type:
        return _from_message(value)
    if field.enum_type:
        return _enum_words(field.enum_type).get(value, "unspecified")  # a newer engine's
    if field.type == field.TYPE_BYTES and field.name in _schema.NAME_FIELDS:
        return value.decode(errors="surrogateescape")
    return value
