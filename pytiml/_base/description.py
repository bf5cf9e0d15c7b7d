"""The base of layers, losses, optimizers and schedules: immutable values that can be saved."""

import sys
from collections.abc import Mapping
from typing import Any, ClassVar, dataclass_transform

from .checks import Check, checked
from .errors import about
from .records import field, record

KINDS: dict[str, type["Description"]] = {}  # pytiml's own, by name, as far as they are imported


def kinds(*names: str) -> dict[str, type["Description"]]:
    """With those names among them, if they are kinds that are imported on first use. Without names, with all."""
    package = sys.modules["pytiml"]
    for name in names or package._LAZY_NAMES:
        if package._LAZY_NAMES.get(name, "").startswith(("_layers.", "_model.")):
            getattr(package, name)
    return KINDS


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
            KINDS[cls.__name__] = cls
            cls.__module__ = "pytiml"  # so that pickles outlive a move between private modules

    def __post_init__(self) -> None:
        name = getattr(self, "name", None)
        with about(name if name and isinstance(name, str) else type(self).__name__):
            for key, check in self._checks.items():
                object.__setattr__(self, key, checked(key, getattr(self, key), check))
            self._validate()

    def _validate(self) -> None:
        """Checks what involves more than one field."""

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        """A pickle from before a field was added gets its default."""
        vars(self).update({name: each["default"] for name, each in self._fields.items() if "default" in each} | pickled)

    def __eq__(self, other: object) -> bool:
        """An old pickle of one that had no fields gets no `__setstate__`, and finds the defaults in its class."""
        if type(other) is not type(self):
            return False
        return vars(other) == vars(self) or all(getattr(other, name) == getattr(self, name) for name in self._fields)

    def __hash__(self) -> int:
        return hash((type(self), *(getattr(self, name) for name in self._fields)))

    def __repr__(self) -> str:
        """The call that makes it, without defaults. Dumps and state buffers hold this text, so its form must stay."""
        arguments = []
        for name, each in sorted(self._fields.items(), key=lambda item: "kw_only" in item[1]):
            value = getattr(self, name)
            if "default" not in each:
                arguments.append(repr(value))
            elif value != each["default"]:
                arguments.append(f"{name}={value!r}")
        return f"{type(self).__name__}({', '.join(arguments)})"
