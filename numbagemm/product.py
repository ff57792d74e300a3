"""`matmul`, and the memory of earlier calls that makes a repeated one cheap."""

import functools
import inspect
from typing import Any

from .call import Call, remember
from .multiplication import Multiplication, Options, arrays, checked_options
from .runtime.devices import EMULATED
from .runtime.libraries import LIBRARIES, stream_handle


def matmul(
    a: Any,
    b: Any,
    out: Any = None,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: complex = 1.0,
    beta: complex | None = None,
    c: Any = None,
    out_dtype: Any = None,
    kernel: str | None = None,
    config: Any = None,
    stream: Any = None,
) -> Any:
    """`alpha * a @ b + beta * c` on the GPU, with the shapes of `numpy.matmul`.

    With no GPU, small NumPy arrays are multiplied by the same kernels in the emulator.

    Args:
        a, b: Numba, CuPy, PyTorch or NumPy arrays, with any strides.
        out: Where to store the result. By default it is a new array of the kind of `a`.
        transpose_a, transpose_b: Swap that array's last two axes, with no copy.
        alpha: Scales the product.
        beta: Scales `c`. It defaults to 1 if `c` is given, else to 0, and then `c` is never read.
        c: Broadcasts to the result, and defaults to `out`.
        out_dtype: The type of a new result. By default it is that of the inputs.
        kernel: "wgmma", "mma", "mma_turing", "register_tile", "dmma" or "simt". By default the fastest.
        config: Pins a Config of the kernel, such as `plan(...).config`.
        stream: By default, the current stream of the arrays' own library.
    """
    try:
        product = _product(transpose_a, transpose_b, out_dtype, kernel, config)
    except TypeError:  # a bad option, perhaps one with no hash: the next line says which
        product = None
    product = product or Product(checked_options(transpose_a, transpose_b, out_dtype, kernel, config))
    return product.run(a, b, out, c, alpha, beta, stream)


def _call(*args: Any, **options: Any) -> Call:
    """What `matmul` would run, for `tune`."""
    bound = inspect.signature(matmul).bind(*args, **options)
    bound.apply_defaults()
    a, b, out, transpose_a, transpose_b, alpha, beta, c, out_dtype, kernel, config, stream = bound.arguments.values()
    checked = checked_options(transpose_a, transpose_b, out_dtype, kernel, config)
    return Multiplication(checked, a, b, out, c, alpha, beta, stream)


vars(matmul)["_call"] = _call


class Product:
    """Runs calls with fixed options, and skips all planning for one that it has seen before."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self._calls: dict[Any, Call] = {}

    def run(self, a: Any, b: Any, out: Any, c: Any, alpha: Any, beta: Any, stream: Any) -> Any:
        try:
            key: Any = (
                LIBRARIES[type(a)].view(a),
                LIBRARIES[type(b)].view(b),
                out is None or LIBRARIES[type(out)].view(out),
                c is None or LIBRARIES[type(c)].view(c),
                stream is None or (stream_handle(stream),),
                alpha,
                beta,
                EMULATED.get(),
            )
            call = self._calls.get(key)
        except TypeError:  # an array with no view as it is, or a bad argument: Call sorts out which
            key = call = None
        if call is None:
            call = self.prepare(a, b, out, c, alpha, beta, stream)
            if key:
                remember(self._calls, key, call)
        elif call.replay:
            call.replay.run()
            return out
        return call.run(arrays(a, b, out, c), stream)

    def prepare(self, *arguments: Any) -> Multiplication:
        return Multiplication(self.options, *arguments)


@functools.lru_cache(maxsize=64)
def _product(*options: Any) -> Product:
    return Product(checked_options(*options))
