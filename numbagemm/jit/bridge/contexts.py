"""Numba's typing and target contexts, with a memory. They share its tables, and serve only our own functions.

Numba tries each template of an operator at each use, in each round of inference, and again when it lowers it.
"""

import functools
from collections.abc import Callable
from typing import Any

from numba.cuda import types, utils
from numba.cuda.descriptor import cuda_target
from numba.cuda.target import CUDATargetContext, CUDATypingContext

from .calls import FunctionType

BINARY = {*utils.BINOPS_TO_OPERATORS.values(), *utils.INPLACE_BINOPS_TO_OPERATORS.values()}
NUMBERS = types.Integer, types.Float


class Typing(CUDATypingContext):
    def __init__(self) -> None:
        self.__dict__.update(vars(cuda_target.typing_context))
        self._signature = functools.lru_cache(maxsize=None, typed=True)(self._resolve)
        self.resolve_getattr = functools.cache(super().resolve_getattr)

    def refresh(self) -> None:
        cuda_target.typing_context.refresh()  # else new templates would be bound to this context, for users too

    def resolve_function_type(self, function: Any, args: Any, kws: Any) -> Any:
        if isinstance(function, FunctionType):
            return function.get_call_type(self, args, kws)
        if kws or not all(isinstance(argument, types.Type | int) for argument in args):  # as a slice has no hash
            return super().resolve_function_type(function, args, kws)
        if getattr(function, "typing_key", None) in BINARY and any(type(argument) in NUMBERS for argument in args):
            args = map(types.unliteral, args)  # so that one answer serves every constant
        return self._signature(function, *args)

    def _resolve(self, function: Any, *args: Any) -> Any:
        return super().resolve_function_type(function, args, {})


class Target(CUDATargetContext):
    def __init__(self, typing: Typing) -> None:
        self.__dict__.update(vars(cuda_target.target_context), typing_context=typing)
        self._packer = functools.cache(super().get_arg_packer)

    def refresh(self) -> None:
        cuda_target.target_context.refresh()

    def get_arg_packer(self, arguments: Any) -> Any:
        return self._packer(tuple(arguments))

    def get_constant_generic(self, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, FunctionType):
            return self.get_dummy_value()
        return super().get_constant_generic(builder, kind, value)

    def get_function(self, function: Any, signature: Any, _firstcall: bool = True) -> Callable[..., Any]:
        if isinstance(function, FunctionType):
            codegen = function.get_impl_key(signature)
            return lambda builder, values, loc=None: codegen(self, builder, signature, values)
        return super().get_function(function, signature, _firstcall)
