"""A quick way to make the frozen records that every turn needs."""

import copy
from collections.abc import Callable
from dataclasses import fields, make_dataclass
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def quick_constructor(record: Callable[P, T]) -> Callable[P, T]:
    """Makes what the frozen, slotted dataclass `record` makes, in a quarter of the time.

    A frozen class calls `object.__setattr__` for each field. This fills in a subclass that is not
    frozen, which then turns into the class itself.
    """
    frozen: Any = record

    def freeze(draft: object) -> None:
        draft.__class__ = frozen

    same_fields = [(each.name, each.type, copy.copy(each)) for each in fields(frozen)]
    mutable: Any = make_dataclass("Mutable", same_fields, namespace={"__post_init__": freeze})
    members = {
        "__slots__": (),
        "__init__": mutable.__init__,
        "__post_init__": freeze,
        "__setattr__": object.__setattr__,
        "__delattr__": object.__delattr__,
    }
    return type(frozen.__name__, (frozen,), members)
