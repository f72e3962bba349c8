"""What keeps the way to a first step short. A device may start a process for a few steps."""

import dataclasses
import gc
import operator
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, dataclass_transform

_Class = TypeVar("_Class", bound=type)


@contextmanager
def without_collections() -> Iterator[None]:
    """For work that makes many objects and keeps them, which the garbage collector would search again and again."""
    was_enabled, modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules and not gc.get_freeze_count():
            gc.freeze()  # these two make the new modules' objects old, without the search that would find them alive
            gc.unfreeze()
        if was_enabled:
            gc.enable()


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def frozen(cls: _Class) -> _Class:
    """As `dataclass(frozen=True)`, which would compile three more methods for each class, in every process."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # or one is made of its signature
    dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
    fields = dataclasses.fields(cls)
    key = operator.attrgetter("__class__", *(field.name for field in fields if field.compare))

    def equals(self: Any, other: Any) -> Any:
        return key(self) == key(other) if type(other) is type(self) else NotImplemented

    def shown(self: Any) -> str:
        parts = (f"{field.name}={getattr(self, field.name)!r}" for field in fields if field.repr)
        return f"{type(self).__qualname__}({', '.join(parts)})"

    for name, method in (("__eq__", equals), ("__hash__", lambda self: hash(key(self))), ("__repr__", shown)):
        if name not in vars(cls):
            setattr(cls, name, method)
    return cls
