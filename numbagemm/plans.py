"""`plan`: a product that is chosen and compiled once, and says what it does."""

from collections.abc import Iterator
from typing import Any

from .epilogues import is_number
from .multiplication import Multiplication, Options, further
from .problem import Operand, Problem
from .product import NOTHING, Product, unpacked
from .runtime import compiler


def plan(a: Any, b: Any, out: Any = None, **options: Any) -> "Plan":
    """Choose and compile the kernel that `matmul` would run for these arguments, and run nothing."""
    product, c, alpha, beta, stream, more = unpacked("plan", {"alpha": None} | options)
    fixed = product.options._replace(scaled=alpha is not None)
    call = Multiplication(fixed, a, b, out, c, 1.0 if alpha is None else alpha, beta, stream, more)
    return Plan(call, fixed, alpha, beta, c is not None, more)


class Plan:
    """A compiled product. It fixes layouts, types and options, and holds no array or stream.

    Attributes:
        kernel: The kernel's name.
        config: Its Config.
    """

    def __init__(self, call: Multiplication, options: Options, alpha: Any, beta: Any, has_c: bool, more: Any) -> None:
        self._problem, self._chip = call.problem, call.device.chip
        self._choice = call.job.choice(self._chip)
        self.kernel: str = self._choice.kernel
        self.config: Any = self._choice.config
        with call.device as device:
            _ = call.kernels  # which compiles them all
            self._registers = device.load(self._choice.launch).registers
        self._copies = [f"{name} {why}" for name, why in call.copies.items()]
        self._copies += [
            f"{launch.scratch.name} to be K-major" for launch in self._choice.launch.before if launch.scratch
        ]
        self._alpha, self._beta, self._has_c = alpha, beta, has_c
        self._more = {name: value if is_number(value) else None for name, value in more.items()}
        pinned = options._replace(kernel=self.kernel, config=self.config, out_dtype=call.result.dtype)
        self._run = _PlannedProduct(pinned, call.problem).run

    def __call__(
        self,
        a: Any,
        b: Any,
        out: Any = None,
        *,
        alpha: complex | None = None,
        beta: complex | None = None,
        c: Any = None,
        stream: Any = None,
        **values: Any,
    ) -> Any:
        """Multiply arrays of any size that are typed and laid out as planned.

        `values` are `bias`, the scales, `amax` and `epilogue_args`. All numbers default to the planned ones.
        """
        if alpha is None:
            alpha = 1.0 if self._alpha is None else self._alpha
        elif self._alpha is None:
            raise TypeError(f"alpha={alpha!r} was not planned; pass `alpha` to `plan` too")
        if beta is None:
            beta = self._beta
        elif self._beta is None and not self._has_c:
            raise TypeError(f"beta={beta!r} was not planned; pass `beta` or `c` to `plan` too")
        if (c is not None) != self._has_c:
            raise TypeError("c must be passed to both `plan` and its calls, or to neither")
        return self._run(a, b, out, c, alpha, beta, stream, self._filled(**values) if values or self._more else NOTHING)

    def _filled(
        self,
        bias: Any = None,
        scale_a: Any = None,
        scale_b: Any = None,
        scale_out: Any = None,
        amax: Any = None,
        epilogue_args: Any = (),
        **fixed: Any,
    ) -> dict[str, Any]:
        if fixed:
            raise TypeError(f"{next(iter(fixed))} is no argument of a plan's call; pass options to `plan`")
        more = self._more | further(bias, scale_a, scale_b, scale_out, amax, epilogue_args)
        for name, value in more.items():
            if value is None or name not in self._more:
                raise TypeError(f"{name} must be passed to both `plan` and its calls, or to neither")
        return more

    @property
    def ptx(self) -> str:
        """The kernel's PTX."""
        return compiler.compiled(self._choice.launch, self._chip, "ptx").decode()

    def __repr__(self) -> str:
        problem, launch = self._problem, self._choice.launch
        clusters = f" in clusters of {launch.cluster}" if launch.cluster > 1 else ""
        rows = {
            "product": problem,
            "arrays": ", ".join(f"{x.name} {orders[0]} {x.dtype}" for x, orders in _orders(problem)),
            "config": self.config,
            "grid": f"{launch.blocks} blocks of {launch.program.threads} threads{clusters}",
            "registers": f"{self._registers} a thread at launch" if self._chip.runs_ptx else "none",
            "copies": ", ".join(self._copies) or "none",
            "why": "; ".join(self._choice.reasons),
        }
        lines = [f"  {name:<10} {value}" for name, value in rows.items()]
        return "\n".join([f"{self.kernel} on {self._chip.name}", *lines])


class _PlannedProduct(Product):
    """Refuses a call whose types or layouts are not the planned ones."""

    def __init__(self, options: Options, planned: Problem) -> None:
        super().__init__(options)
        self._planned = planned

    def prepare(self, *arguments: Any) -> Multiplication:
        call = super().prepare(*arguments)
        for (planned, orders), (given, others) in zip(_orders(self._planned), _orders(call.problem), strict=True):
            if planned.dtype != given.dtype or not set(orders) & set(others):
                raise ValueError(
                    f"{given.name} is {others[0]} {given.dtype}, and this plan is for {orders[0]} {planned.dtype}; "
                    "make another plan"
                )
        if not call.problem.k:  # which TMA cannot describe, and which leaves only the epilogue
            call.job = call.job._replace(kernel=None, config=None)
        return call


def _orders(problem: Problem) -> Iterator[tuple[Operand, list[str]]]:
    """Each array and how it is laid out. A single row or column may be laid out both ways."""
    m, n, k = problem.m, problem.n, problem.k
    for operand, rows, cols in (problem.a, m, k), (problem.b, k, n), (problem.out, m, n):
        contiguous = {
            "row-major": operand.col_stride == 1 or cols == 1 or not rows * cols,
            "column-major": operand.row_stride == 1 or rows == 1 or not rows * cols,
        }
        yield operand, [order for order, holds in contiguous.items() if holds] or ["strided"]
