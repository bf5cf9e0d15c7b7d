"""Dataclasses that are quick to define.

`dataclass` compiles up to six methods for each class, which would take longer than all the rest of pytiml's start-up.
A record has the same fields, so `replace` and `asdict` work on it, but its methods are closures.
"""

import inspect
from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import Any, NoReturn, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(field_specifiers=(field,))
def record(*, frozen: bool = False, eq: bool = True, repr: bool = True) -> Callable[[type[T]], type[T]]:
    """Takes the place of `dataclass`, with the same meaning of its arguments."""

    def decorate(cls: Any) -> Any:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` would work out a signature for it
        dataclass(init=False, repr=False, eq=False)(cls)
        cls.__init__, cls.__signature__ = _initializer(cls), _Signature()
        if frozen:
            cls.__setattr__ = cls.__delattr__ = _refuse
        if repr:
            cls.__repr__ = _show
        if eq:
            key = attrgetter("__class__", *(each.name for each in fields(cls) if each.compare))
            cls.__eq__ = lambda self, other: key(self) == key(other) if type(other) is type(self) else NotImplemented
            cls.__hash__ = (lambda self: hash(key(self))) if frozen else None
        return cls

    return decorate


def _initializer(cls: Any) -> Callable[..., None]:
    every = fields(cls)
    defaults = {each.name: each.default for each in every}
    factories = [(each.name, each.default_factory) for each in every if each.default_factory is not MISSING]
    required = {each.name for each in every if each.default is each.default_factory is MISSING}
    positional = [each.name for each in every if not each.kw_only]
    finishes = hasattr(cls, "__post_init__")

    def initialize(self: Any, /, *args: Any, **kwargs: Any) -> None:
        if not args and not finishes and kwargs.keys() == defaults.keys():  # as copies are made
            vars(self).update(kwargs)
            return
        given = dict(zip(positional, args, strict=False), **kwargs)
        values = defaults | given
        if len(given) < len(args) + len(kwargs) or len(values) > len(defaults) or not given.keys() >= required:
            try:
                cls.__signature__.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{cls.__name__}: {error}") from None
        for name, factory in factories:
            if name not in given:
                values[name] = factory()
        vars(self).update(values)
        if finishes:
            self.__post_init__()

    return initialize


class _Signature:
    """What `help` and editors show, worked out when they ask."""

    def __get__(self, instance: object, cls: Any) -> inspect.Signature:
        parameters = []
        for each in sorted(fields(cls), key=lambda each: bool(each.kw_only)):
            kind = inspect.Parameter.KEYWORD_ONLY if each.kw_only else inspect.Parameter.POSITIONAL_OR_KEYWORD
            default = each.default if each.default_factory is MISSING else each.default_factory()
            default = inspect.Parameter.empty if default is MISSING else default
            parameters.append(inspect.Parameter(each.name, kind, default=default, annotation=each.type))
        return inspect.Signature(parameters)


def _refuse(self: object, name: str, value: object = None) -> NoReturn:
    raise FrozenInstanceError(f"cannot change {name!r}: a {type(self).__name__} is immutable")


def _show(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__name__}({', '.join(shown)})"
