"""Dataclasses that are quick to define.

Importing `dataclasses`, and having it compile each class's methods, would be a large part of pytiml's start-up.
A record's methods are closures. What `help` and the functions of `dataclasses` look for comes from a
real dataclass with the same fields, which is made when they first ask.
"""

import inspect
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, TypeVar, dataclass_transform, get_origin

T = TypeVar("T")


class _Field(dict[str, Any]):
    """Arguments of `dataclasses.field`."""


if TYPE_CHECKING:
    from dataclasses import field as field
    from dataclasses import replace as replace
else:
    field = _Field

    def replace(original: Any, /, **changes: Any) -> Any:
        values = vars(original)
        if len(values) > len(original._fields):  # a cached property is no field
            values = {name: values[name] for name in original._fields}
        return type(original)(**values | changes)


@dataclass_transform(field_specifiers=(field,))
def record(*, frozen: bool = False, eq: bool = True, repr: bool = True) -> Callable[[type[T]], type[T]]:
    """Takes the place of `dataclass`, with the same meaning of its arguments. The class's `_fields` lists them."""

    def decorate(cls: Any) -> Any:
        cls._fields = getattr(cls, "_fields", {}) | _own_fields(cls)
        positional = tuple(name for name, each in cls._fields.items() if not each.get("kw_only"))
        cls.__match_args__ = positional  # type: ignore[misc]
        cls.__init__ = _initializer(cls)
        cls.__signature__ = _FromDataclass(inspect.signature)
        cls.__dataclass_fields__ = _FromDataclass(attrgetter("__dataclass_fields__"))
        cls.__dataclass_params__ = _FromDataclass(attrgetter("__dataclass_params__"))
        if frozen:
            cls.__setattr__ = cls.__delattr__ = _refuse
        if repr:
            cls.__repr__ = _show
        if eq:
            key = attrgetter("__class__", *_compared(cls))
            cls.__eq__ = lambda self, other: key(self) == key(other) if type(other) is type(self) else NotImplemented
            cls.__hash__ = (lambda self: hash(key(self))) if frozen else None
        return cls

    return decorate


def _own_fields(cls: Any) -> dict[str, _Field]:
    fields = {}
    for name, annotation in cls.__annotations__.items():
        if get_origin(annotation) is not ClassVar:
            given = vars(cls).get(name, _Field())
            fields[name] = given if isinstance(given, _Field) else _Field(default=given)
            if given is fields[name] and "default" in given:
                setattr(cls, name, given["default"])
    return fields


def _compared(cls: Any) -> list[str]:
    return [name for name, each in cls._fields.items() if each.get("compare", True)]


def _initializer(cls: Any) -> Callable[..., None]:
    defaults = {name: each.get("default") for name, each in cls._fields.items()}
    positional, finishes = cls.__match_args__, hasattr(cls, "__post_init__")
    known_calls: dict[tuple[object, ...], list[tuple[str, Any]]] = {}  # planning makes many, of a few forms

    def initialize(self: Any, /, *args: Any, **kwargs: Any) -> None:
        form = (len(args), *kwargs)
        if (factories := known_calls.get(form)) is None:
            factories = known_calls[form] = _checked_call(cls, args, kwargs)
        values = self.__dict__
        values |= defaults
        if args:
            values |= zip(positional, args)  # noqa: B905 (the lengths are checked, and `strict` is slow)
        values |= kwargs
        for name, factory in factories:
            values[name] = factory()
        if finishes:
            self.__post_init__()

    return initialize


def _checked_call(cls: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[tuple[str, Any]]:
    """Refuses arguments that do not fit. Returns the factories of the fields that they leave out."""
    given = {*cls.__match_args__[: len(args)], *kwargs}
    left_out = {name: each for name, each in cls._fields.items() if name not in given}
    optional = all("default" in each or "default_factory" in each for each in left_out.values())
    if len(given) < len(args) + len(kwargs) or not given <= cls._fields.keys() or not optional:
        try:
            cls.__signature__.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{cls.__name__}: {error}") from None
    return [(name, each["default_factory"]) for name, each in left_out.items() if "default_factory" in each]


def _refuse(self: object, name: str, value: object = None) -> NoReturn:
    from dataclasses import FrozenInstanceError

    raise FrozenInstanceError(f"cannot change {name!r}: a {type(self).__name__} is immutable")


def _show(self: Any) -> str:
    return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in _compared(type(self)))})"


class _FromDataclass:
    def __init__(self, get: Callable[[type], object]) -> None:
        self.get = get

    def __get__(self, instance: object, cls: type) -> object:
        return self.get(_as_dataclass(cls))


@cache
def _as_dataclass(cls: Any) -> type:
    import dataclasses

    types = {name: kind for base in reversed(cls.__mro__) for name, kind in inspect.get_annotations(base).items()}
    fields = [(name, types[name], dataclasses.field(**each)) for name, each in cls._fields.items()]
    return dataclasses.make_dataclass(cls.__name__, fields)
