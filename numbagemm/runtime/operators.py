"""The operator `@` of the arrays that `to_device` and the products give."""

from collections.abc import Callable
from typing import Any, ClassVar

PROTOCOLS = ("__dlpack__", "__cuda_array_interface__")  # every array that `matmul` takes has one of them


class Operators:
    _product: ClassVar[Callable[..., Any]]  # `matmul(a, b, out=None)`, which `api` sets, as it lies above us

    def __matmul__(self, other: Any) -> Any:
        return type(self)._product(self, other) if is_array(other) else NotImplemented

    def __rmatmul__(self, other: Any) -> Any:
        return type(self)._product(other, self) if is_array(other) else NotImplemented

    def __imatmul__(self, other: Any) -> Any:
        return self._in_place(self, other) if is_array(other) else NotImplemented

    @classmethod
    def _in_place(cls, a: Any, b: Any) -> Any:
        """`a @= b`. `matmul` alone would broadcast a smaller product to `a`."""
        shape = tuple(getattr(b, "shape", ()))
        if len(shape) < 2 or shape[-2] != shape[-1]:
            raise ValueError(f"`a @= b` needs square matrices in b, which has the shape {shape}; use `a = a @ b`")
        return cls._product(a, b, a)


def is_array(value: Any) -> bool:
    return isinstance(value, Operators) or any(hasattr(value, name) for name in PROTOCOLS)
