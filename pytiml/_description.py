"""The base of layers, losses, optimizers and schedules: immutable values that can be saved."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar, dataclass_transform

from ._checks import Check, checked
from ._errors import about, unknown
from ._records import field, record

_KINDS: dict[str, type["Description"]] = {}


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Description:
    """Every subclass is a frozen `record`, whose `_checks` vet and tidy its fields."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    _fields: ClassVar[dict[str, dict[str, Any]]]
    _checks: ClassVar[Mapping[str, Check]] = {}

    def __init_subclass__(cls, abstract: bool = False) -> None:
        record(frozen=True, repr=False, eq=False)(cls)
        cls._checks = {
            name: check for base in reversed(cls.__mro__) for name, check in vars(base).get("_checks", {}).items()
        }
        if not abstract and cls.__module__.startswith("pytiml."):
            _KINDS[cls.__name__] = cls
            cls.__module__ = "pytiml"  # so that pickles outlive a move between private modules

    def __post_init__(self) -> None:
        name = getattr(self, "name", None)
        with about(name if name and isinstance(name, str) else type(self).__name__):
            for key, check in self._checks.items():
                object.__setattr__(self, key, checked(key, getattr(self, key), check))
            self._validate()

    def _validate(self) -> None:
        """Checks what involves more than one field."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((type(self), *(getattr(self, name) for name in self._fields)))

    def __repr__(self) -> str:
        arguments = []
        for name, each in sorted(self._fields.items(), key=lambda item: "kw_only" in item[1]):
            value = getattr(self, name)
            if "default" not in each:
                arguments.append(repr(value))
            elif value != each["default"]:
                arguments.append(f"{name}={value!r}")
        return f"{type(self).__name__}({', '.join(arguments)})"


D = TypeVar("D", bound=Description)


def to_table(value: Any) -> Any:
    """The value as JSON holds it. A description becomes a table with its `type` and every field."""
    if isinstance(value, Description):
        if _KINDS.get(type(value).__name__) is not type(value):
            raise TypeError(f"{value!r} is not one of pytiml's own kinds, so no file with it could be loaded")
        return {"type": type(value).__name__} | {name: to_table(getattr(value, name)) for name in value._fields}
    if isinstance(value, list | tuple):
        return [to_table(item) for item in value]
    return value


def from_table(table: object, base: type[D]) -> D:
    """The description that a table from JSON or TOML stands for."""
    kinds = {name: kind for name, kind in _KINDS.items() if issubclass(kind, base)}
    if not isinstance(table, dict) or not isinstance(table.get("type"), str):
        raise ValueError(f"expected a table with a `type`, such as type = {next(iter(kinds))!r}; got {table!r}")
    arguments = dict(table)
    name = arguments.pop("type")
    kind = next((kind for known, kind in kinds.items() if known.lower() == name.lower()), None)
    if kind is None:
        raise ValueError(unknown("type", name, kinds))
    with about(kind.__name__):
        for key in arguments:
            if key not in kind._fields:
                raise ValueError(unknown("key", key, kind._fields))
        for key, each in kind._fields.items():
            if "default" not in each and key not in arguments:
                raise ValueError(f"the key {key!r} is missing")
        arguments = {key: _nested(value) for key, value in arguments.items()}
    return kind(**arguments)


def _nested(value: object) -> object:
    if isinstance(value, dict):
        return from_table(value, Description)
    return [_nested(item) for item in value] if isinstance(value, list) else value
