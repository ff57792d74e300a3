"""`matmul` and `grouped_matmul`, and the memory of earlier calls that makes a repeated one cheap."""

import functools
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import checks
from .call import Call, remember
from .epilogues import identified, is_number
from .multiplication import Multiplication, Options, arrays, checked_options, further
from .runtime.devices import EMULATED
from .runtime.libraries import LIBRARIES
from .runtime.libraries.native import untraced
from .runtime.streams import capturing_stream, stream_handle

NOTHING: Mapping[str, Any] = {}
ONE = 1.0


@untraced
def matmul(
    a: Any,
    b: Any,
    out: Any = None,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: complex = ONE,
    beta: complex | None = None,
    c: Any = None,
    bias: Any = None,
    scale_a: Any = None,
    scale_b: Any = None,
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
        alpha: Scales the product.
        beta: Scales `c`. It defaults to 1 if `c` is given, else to 0, and then `c` is never read.
        c: Broadcasts to the result, and defaults to `out`.
        bias: Of shape (N,), (..., 1, N) or (..., M, 1).
        scale_a: One number; or an array of one, of shape (M, 1), or for blocks (M, ceil(K / 128)).
        scale_b: One number; or an array of one, of shape (1, N), or for blocks (ceil(K / 128), ceil(N / 128)).
        scale_out: One number, or an array of one.
        amax: A float32 array of one element, which is set to the largest `abs(x)`.
        epilogue: "relu", "gelu", "gelu_tanh", "silu", or a function `f(x)` or `f(x, at, *epilogue_args)` that Numba can
            compile. `at` has the element's `row`, `col` and `batch`.
        epilogue_args: Arrays and numbers for that function.
        out_dtype: The type of a new result. By default it is that of the inputs, or wider if they are FP8 or int8.
        precision: "fast" lets float32 and complex64 be rounded to TF32, and leaves FP8's sums in the tensor cores.
        kernel: "wgmma", "tcgen05", "mma", "mma_turing", "register_tile", "dmma" or "simt". By default the fastest.
        config: Pins a Config of the kernel, such as `plan(...).config`.
        stream: By default, the current stream of the arrays' own library.
    """
    function, more = None if epilogue is None else identified(epilogue), NOTHING
    if not (
        bias is scale_a is scale_b is scale_out is amax is None and type(epilogue_args) is tuple and not epilogue_args
    ):
        more = further(bias, scale_a, scale_b, scale_out, amax, epilogue_args)
    product = _checked_product(transpose_a, transpose_b, out_dtype, kernel, config, function, precision)
    return product.run(a, b, out, c, alpha, beta, stream, more)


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
    defaults = inspect.unwrap(matmul).__kwdefaults__
    if unknown := options.keys() - defaults.keys():
        raise TypeError(f"{caller} has no argument {unknown.pop()!r}; it takes {', '.join(defaults)}")
    given = defaults | dict(options)
    function = None if given["epilogue"] is None else identified(given["epilogue"])
    fixed = (given[name] for name in ("transpose_a", "transpose_b", "out_dtype", "kernel", "config"))
    more = further(*(given[name] for name in ("bias", "scale_a", "scale_b", "scale_out", "amax", "epilogue_args")))
    product = _checked_product(*fixed, function, given["precision"])
    return product, given["c"], given["alpha"], given["beta"], given["stream"], more | also


def _as_array(offsets: Any) -> Any:
    return np.array(checks.unmasked("offsets", offsets)) if isinstance(offsets, list | tuple | range) else offsets


def _call(a: Any, b: Any, out: Any = None, **options: Any) -> Call:
    """What `matmul` would run, for `tune`."""
    product, *values = unpacked("matmul", options)
    return product.prepare(a, b, out, *values)


def _grouped_call(a: Any, b: Any, offsets: Any, out: Any = None, **options: Any) -> Call:
    product, *values = unpacked("grouped_matmul", options, offsets=_as_array(offsets))
    return product.prepare(a, b, out, *values)


vars(matmul)["_call"], vars(grouped_matmul)["_call"] = _call, _grouped_call


class Product:
    """Runs calls with fixed options, and skips all planning for one that it has seen before."""

    def __init__(self, options: Options, alpha: Any = ONE, beta: Any = None) -> None:
        self.options, self._alpha, self._beta = options, alpha, beta
        self.calls: dict[Any, Call] = {}  # one with these numbers and no other values is known by its arrays alone

    def run(self, a: Any, b: Any, out: Any, c: Any, alpha: Any, beta: Any, stream: Any, more: Mapping[str, Any]) -> Any:
        try:
            key: Any = (
                LIBRARIES[kind].keys(a, b, out) if (kind := type(a)) is type(b) is type(out) else _keys(a, b, out),
                EMULATED.get(),
            )
            if stream is not None:
                key = key, stream_handle(stream)
            if not (c is None and alpha is self._alpha and beta is self._beta) or more:
                key = (
                    key,
                    c is None or LIBRARIES[type(c)].key(c),
                    alpha,
                    beta,
                    not more or (*more, *map(_key, more.values())),
                )
            call = self.calls.get(key)
        except (TypeError, RuntimeError):  # an array with no view as it is, or a bad argument: Call sorts out which
            key = call = None
        if call is None:
            call = self.prepare(a, b, out, c, alpha, beta, stream, more)
            if key:
                remember(self.calls, key, call)
        elif call.replay:
            call.replay({"out": out, "a": a, "b": b, "c": c, **more})
            return out
        return call.run(arrays(a, b, out, c, more), stream)

    def prepare(self, *arguments: Any) -> Multiplication:
        call = Multiplication(self.options, *arguments)
        call.derivative = call.derivative and call.derivative._replace(multiply=matmul)
        return call


def _keys(a: Any, b: Any, out: Any) -> tuple[Any, ...]:
    operands = LIBRARIES[type(a)].key(a), LIBRARIES[type(b)].key(b)
    return operands, out is None or LIBRARIES[type(out)].key(out), capturing_stream()


def _key(value: Any) -> Any:
    """To Python, 0 equals 0.0 and -0.0."""
    return (type(value), repr(value)) if is_number(value) else LIBRARIES[type(value)].key(value)


def _checked_product(*options: Any) -> Product:
    try:
        product = _product(*options)
    except TypeError:  # a bad option, perhaps one with no hash: the next line says which
        product = None
    return product or Product(checked_options(*options))


@functools.lru_cache(maxsize=64)
def _product(*options: Any) -> Product:
    return Product(checked_options(*options))
