"""`matmul` and `grouped_matmul`."""

import inspect
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core import checks
from ..dispatch.call import CALL_MAKERS, Call
from ..dispatch.epilogue_arguments import identified
from ..dispatch.options import fused_values
from ..dispatch.products import ONE, product_for
from ..runtime.libraries.native import untraced

NOTHING: Mapping[str, Any] = {}


@untraced
def matmul(
    a: Any,
    b: Any,
    out: Any = None,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    conj_a: bool = False,
    conj_b: bool = False,
    alpha: complex = ONE,
    beta: complex | None = None,
    c: Any = None,
    bias: Any = None,
    gate: Any = None,
    scale_a: Any = None,
    scale_b: Any = None,
    scale_gate: Any = None,
    scale_out: Any = None,
    amax: Any = None,
    epilogue: Any = None,
    epilogue_args: Any = (),
    out_dtype: Any = None,
    precision: str = "full",
    kernel: str | None = None,
    config: Any = None,
    stream: Any = None,
) -> Any:
    """`x = epilogue(alpha * (scale_a * a) @ (scale_b * b) + beta * c + bias)` on the GPU. It stores `scale_out * x`.

    Shapes are those of `numpy.matmul`. With no GPU, small NumPy arrays are multiplied by the same kernels in the
    emulator.

    Args:
        a, b: Numba, CuPy, PyTorch, JAX or NumPy arrays, with any strides.
        out: Where to store the result. By default it is a new array of the kind of `a`.
        transpose_a, transpose_b: Swap the last two axes of that array and of its scale, with no copy.
        conj_a, conj_b: Take the complex conjugate of that array, with no copy. A real array stays as it is.
        alpha: Scales the product.
        beta: Scales `c`. It defaults to 1 if `c` is given, else to 0, and then `c` is never read.
        c: Broadcasts to the result, and defaults to `out`.
        bias: Of shape (N,), (..., 1, N) or (..., M, 1).
        gate: A second array like `b`, which makes `x` `epilogue(a @ gate) * (a @ b)`. `alpha` and the scales apply to
            both products, and there is no `c` or `bias`.
        scale_a: One number; or an array of one, of shape (M, 1), or for blocks (M, ceil(K / 128)).
        scale_b: One number; or an array of one, of shape (1, N), or for blocks (ceil(K / 128), ceil(N / 128)).
        scale_gate: As `scale_b`, to which it defaults.
        scale_out: One number, or an array of one.
        amax: A float32 array of one element, which is set to the largest `abs(x)`.
        epilogue: "relu", "gelu", "gelu_tanh", "silu", or a function `f(x)` or `f(x, at, *epilogue_args)` that Numba can
            compile. `at` has the element's `row`, `col` and `batch`.
        epilogue_args: Arrays and numbers for that function.
        out_dtype: The type of a new result. By default it is that of the inputs, or wider if they are FP8 or int8.
        precision: "fast" lets float32 and complex64 be rounded to TF32, and leaves FP8's sums in the tensor cores.
        kernel: "wgmma", "tcgen05", "mma", "mma_turing", "register_tile", "dmma", "sliced", "gemv", "stack" or "simt".
            By default the fastest.
        config: Pins a Config of the kernel, such as `plan(...).config`.
        stream: By default, the current stream of the arrays' own library.
    """
    function, more = None if epilogue is None else identified(epilogue), NOTHING
    is_bare = bias is scale_a is scale_b is scale_out is amax is gate is scale_gate is None
    if not (is_bare and type(epilogue_args) is tuple and not epilogue_args):
        more = fused_values(bias, scale_a, scale_b, scale_out, amax, epilogue_args, gate, scale_gate)
    product = product_for(transpose_a, transpose_b, out_dtype, kernel, config, precision, conj_a, conj_b)
    return product.run(a, b, out, c, alpha, beta, stream, more, function)


DEFAULTS: Mapping[str, Any] = inspect.unwrap(matmul).__kwdefaults__
_fixed = operator.itemgetter(
    "transpose_a", "transpose_b", "out_dtype", "kernel", "config", "precision", "conj_a", "conj_b"
)
_fused = operator.itemgetter("bias", "scale_a", "scale_b", "scale_out", "amax", "epilogue_args", "gate", "scale_gate")


@untraced
def grouped_matmul(a: Any, b: Any, offsets: Any, out: Any = None, **options: Any) -> Any:
    """Rows `offsets[g]:offsets[g + 1]` of `a` times `b[g]`, for every group in one launch.

    Args:
        a: Of shape (rows, K).
        b: Of shape (groups, K, N).
        offsets: One more integer than there are groups: a list, or an array on the host or the device.
        out: Of shape (rows, N). Rows of no group are left as they are, and in a new result are zero.
        options: Those of `matmul`. A bias or a scale may have a leading axis for the groups.
    """
    product, *values = unpacked("grouped_matmul", options, offsets=_as_array(offsets))
    return product.run(a, b, out, *values)


def unpacked(caller: str, options: Mapping[str, Any], **also: Any) -> tuple[Any, ...]:
    """The Product for these keywords of `matmul`, and then what its `run` takes after `out`."""
    if unknown := options.keys() - DEFAULTS.keys():
        raise TypeError(f"{caller} has no argument {unknown.pop()!r}; it takes {', '.join(DEFAULTS)}")
    given = {**DEFAULTS, **options}
    function = None if given["epilogue"] is None else identified(given["epilogue"])
    more, product = fused_values(*_fused(given)) | also, product_for(*_fixed(given))
    return product, given["c"], given["alpha"], given["beta"], given["stream"], more, function


def _as_array(offsets: Any) -> Any:
    return np.array(checks.unmasked("offsets", offsets)) if isinstance(offsets, (list, tuple, range)) else offsets


def _call(a: Any, b: Any, out: Any = None, **options: Any) -> Call:
    """The Call that `matmul` would run, for `tune`."""
    product, *values = unpacked("matmul", options)
    return product.prepare(a, b, out, *values)


def _grouped_call(a: Any, b: Any, offsets: Any, out: Any = None, **options: Any) -> Call:
    product, *values = unpacked("grouped_matmul", options, offsets=_as_array(offsets))
    return product.prepare(a, b, out, *values)


CALL_MAKERS.update({matmul: _call, grouped_matmul: _grouped_call})
