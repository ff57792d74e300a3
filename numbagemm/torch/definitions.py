"""What the operators share: how they take a tensor, and how they are registered."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import _dispatch_tls_local_include_set, _len_torch_function_stack, is_grad_enabled
from torch.autograd import forward_ad, profiler
from torch.compiler import is_dynamo_compiling

from .autocast import autocast
from .shortcuts import unseen_by_dynamo

LIBRARY = torch.library.Library("numbagemm", "FRAGMENT")
PLAIN = (Tensor, torch.nn.Parameter)
# A mode, a transform or a tracer adds a key to these. Inference mode removes the second.
_ORDINARY = torch.DispatchKeySet(torch.DispatchKey.BackendSelect)
_KEYS = (_ORDINARY.add(torch.DispatchKey.ADInplaceOrView).raw_repr(), _ORDINARY.raw_repr())
_any_autocast = torch._C._is_any_autocast_enabled


def operand(name: str, x: Tensor) -> Tensor:
    """The operand `x`, checked, and cast as `torch.autocast` would cast it."""
    x = checked(name, x)
    return autocast(x) if is_dynamo_compiling() or _any_autocast() else x


def checked(name: str, x: Tensor) -> Tensor:
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} is a {type(x).__name__}; pass a tensor, or use `numbagemm.matmul`")
    # PyTorch would take the result's tangent to be zero.
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(x).tangent is not None:
        raise NotImplementedError(f"{name} has a forward-mode tangent, which numbagemm lacks; use backward mode")
    return x


def define(name: str, schema: str, run: Any, blank: Any, backward: Any = None, save: Any = None) -> Callable[..., Any]:
    """Register an operator whose arguments are all positional, and give a function that calls it.

    That function takes every argument. It passes by the dispatcher if nothing there would act, which halves its
    cost to the host.

    Args:
        run: Computes the result. It may be given tensors that require a gradient, with gradients turned off.
        blank: Makes an empty result, for tracing.
        backward, save: Are as the `backward` and `setup_context` of an `autograd.Function`.
    """
    LIBRARY.define(name + schema, tags=torch.Tag.pt2_compliant_tag)
    operator = getattr(torch.ops.numbagemm, name).default
    defaults = tuple(each.default_value for each in operator._schema.arguments)  # which the dispatcher leaves out

    def below_autograd(*arguments: Any) -> Any:
        if _are_plain(arguments):
            return run(*arguments)
        with torch._C._AutoDispatchBelowAutograd():
            return operator(*arguments)

    def differentiable(compute: Any) -> Any:
        def forward(ctx: Any, *arguments: Any) -> Any:
            save(ctx, arguments, result := compute(*arguments))
            return result

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        return type(f"Numbagemm{name.title().replace('_', '')}", (torch.autograd.Function,), methods)

    function = differentiable(below_autograd)
    apply = super(torch.autograd.Function, differentiable(run)).apply  # which leaves out the checks for `torch.func`

    @unseen_by_dynamo
    def at_autograd(*arguments: Any) -> Any:
        if is_tracked(arguments):
            return function.apply(*arguments, *defaults[len(arguments) :])
        return below_autograd(*arguments)

    def call(*arguments: Any) -> Any:
        if is_dynamo_compiling() or _is_watched() or not _are_plain(arguments):
            return operator(*arguments)
        return apply(*arguments) if is_tracked(arguments) else run(*arguments)

    for place in "CUDA", "CPU":
        LIBRARY.impl(name, unseen_by_dynamo(run), place)
    LIBRARY.impl(name, torch.library.fallthrough_kernel, "Conjugate")  # or PyTorch would copy each lazy conjugate
    torch.library.register_fake(operator, blank, lib=LIBRARY)
    if not backward:
        return operator
    LIBRARY.impl(name, at_autograd, "Autograd")
    return call


def is_tracked(arguments: tuple[Any, ...]) -> bool:
    """Whether autograd must record a call with these."""
    return bool(is_grad_enabled()) and True in [getattr(x, "requires_grad", False) for x in arguments]


def _is_watched() -> bool:
    """Whether a profiler or a TorchFunctionMode expects to see the operator."""
    return bool(profiler._is_profiler_enabled or _len_torch_function_stack())


def _are_plain(arguments: tuple[Any, ...]) -> bool:
    """Whether the dispatcher would do nothing with these but for autograd."""
    for x in arguments:
        if x.is_neg() or x.is_meta if type(x) in PLAIN else x is not None and isinstance(x, Tensor):
            return False
    return _dispatch_tls_local_include_set().raw_repr() in _KEYS
