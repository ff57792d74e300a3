"""The command line, with a module for each command."""

import argparse
import contextlib
import sys

from .. import __version__
from ..benchmark.rivals import RIVALS
from ..dispatch.options import PRECISIONS
from ..kernels.registry import KERNELS
from .bench import bench
from .cases import LAYOUTS
from .check import check
from .info import info
from .precompile import precompile
from .run import run
from .tune import tune


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("numbagemm", description="Tensor-core matrix multiplication in pure Python.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="command")
    commands.add_parser("info", help="show the GPU and the kernels that it can run").set_defaults(command=info)
    command = commands.add_parser("check", help="test every kernel on the GPU, or else emulated on each architecture")
    command.set_defaults(command=check)
    command = commands.add_parser("run", help="multiply two matrices, check the result and time it")
    command.set_defaults(command=run)
    command.add_argument("files", nargs="*", metavar="FILE", help="a.npy and b.npy; without them, random matrices")
    command.add_argument(
        "--shape",
        type=_shape,
        metavar="MxNxK",
        help="the random product's sizes (default: 4096 each, or 256 with no GPU)",
    )
    command.add_argument("--dtype", help="the inputs' type (default: the files' own, or bfloat16)")
    command.add_argument("--out-dtype", help="the result's type (default: that of the inputs)")
    command.add_argument("--kernel", help=f"{' or '.join(KERNELS)} (default: the fastest)")
    command.add_argument("--out", metavar="FILE", help="save the result as a .npy file")
    command = commands.add_parser(
        "tune", help="time the candidates for some shapes, and store the winners for later calls"
    )
    command.set_defaults(command=tune)
    command.add_argument("shapes", nargs="*", type=_tuned_shape, metavar="SHAPE", help="MxNxK, or BxMxNxK for a stack")
    command.add_argument(
        "--shape", action="append", default=[], type=_tuned_shape, help="another shape; may be repeated"
    )
    _add_product_options(command)
    command = commands.add_parser("precompile", help="fill the cache for some weights, with any number of rows")
    command.set_defaults(command=precompile)
    command.add_argument("products", nargs="+", metavar="PRODUCT", help="a weight's NxK, or a file of pickled plans")
    _add_product_options(command)
    command.add_argument("--bias", action="store_true", help="add a bias of shape (N,)")
    command.add_argument("--epilogue", help="the name of an activation, as in matmul")
    command.add_argument(
        "--gpu", help="a model like H100, or an architecture and SMs like sm_90a:132 (default: this one)"
    )
    command = commands.add_parser("bench", help="race PyTorch, CuPy or the floor on the GPU, for about two minutes")
    command.set_defaults(command=bench)
    command.add_argument("--against", choices=RIVALS, help="the rival (default: the first of these that works)")
    command.add_argument(
        "--seconds", type=_seconds, default=120, help="start no further shape after so long (default: 120)"
    )
    command.add_argument(
        "--json",
        metavar="FILE",
        default="numbagemm-bench.json",
        help="the results; a plot goes beside it, as .svg (default: numbagemm-bench.json)",
    )
    arguments = parser.parse_args(argv)
    try:
        arguments.command(arguments)
    except (ValueError, TypeError, RuntimeError, OSError, MemoryError) as error:
        sys.exit(f"numbagemm: {error}")


def _add_product_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("--dtype", default="bfloat16", help="the inputs' type (default: bfloat16)")
    command.add_argument("--out-dtype", help="the result's type (default: as in matmul)")
    command.add_argument(
        "--layout",
        choices=LAYOUTS,
        default="NT",
        help="N is row-major, T a transposed view (default: NT, as in x @ w.T)",
    )
    command.add_argument("--precision", choices=PRECISIONS, default="full", help="as in matmul (default: full)")


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number; write it like 30")


def _shape(text: str) -> tuple[int, ...]:
    sizes = text.split("x")
    if len(sizes) != 3 or not all(size.isdecimal() for size in sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not MxNxK; write it like 4096x4096x1024")
    return tuple(map(int, sizes))


def _tuned_shape(text: str) -> tuple[int, ...]:
    sizes = text.split("x")
    if len(sizes) not in (3, 4) or not all(size.isdecimal() and int(size) for size in sizes):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not MxNxK or BxMxNxK with sizes of 1 or more; write it like 16x4096x4096"
        )
    return tuple(map(int, sizes))
