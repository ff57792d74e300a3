"""`plan`: a product that is chosen and compiled once, and says what it does."""

import contextlib
from collections.abc import Iterator
from typing import Any

from .api.matmul import NOTHING, unpacked
from .api.stored_plan import PlanState
from .core.chip import Chip
from .core.problem import Operand, Problem
from .dispatch.epilogue_arguments import is_number
from .dispatch.matmul_call import MatmulCall
from .dispatch.options import Options, fused_values
from .dispatch.products import ONE, Product, gradient_product
from .kernels.registry import KERNELS
from .lowering.gemm import Gemm
from .planning.limits import can_do_without_copies, costs_too_much, takes_residues
from .planning.offers import competes
from .planning.selection import MatmulJob, choose
from .runtime import compiler
from .runtime.libraries.native import is_traced, untraced


@untraced
def plan(a: Any, b: Any, out: Any = None, **options: Any) -> "Plan":
    """Choose and compile the kernel that `matmul` would run for these arguments, and run nothing."""
    product, c, alpha, beta, stream, more, function = unpacked("plan", {"alpha": None} | options)
    fixed = product.options._replace(function=function, scaled=alpha is not None)
    call = MatmulCall(fixed, a, b, out, c, 1.0 if alpha is None else alpha, beta, stream, more)
    choice = call.job.choice(call.device.chip)
    with call.device as device:
        call.load()
        registers = device.load(choice.launch).registers
    copies = [f"{name} {why}" for name, why in call.copies.items()] + choice.copies
    pinned = fixed._replace(kernel=choice.kernel, config=choice.config, out_dtype=call.result.dtype)
    numbers = {name: value if is_number(value) else None for name, value in more.items()}
    facts = registers, ", ".join(copies) or "none", choice.why, fixed.kernel is not None
    return Plan(PlanState(pinned, call.signature, device.chip, alpha, beta, c is not None, numbers, *facts))


class Plan:
    """A compiled product. It fixes layouts, types and options, holds no array or stream, and can be pickled.

    Attributes:
        kernel: The kernel's name.
        config: Its Config.
    """

    def __init__(self, planned: PlanState) -> None:
        self._planned, options = planned, planned.options
        self.kernel, self.config = str(options.kernel), options.config
        self._alpha, self._beta, self._has_c, self._more = planned.alpha, planned.beta, planned.has_c, planned.more
        self._problem, _ = planned.signature.described(options, planned.more)
        choice = choose(self._problem, planned.chip, self.kernel, self.config)
        self._launch, self._halved = choice.launch, any(type(x) is Gemm and x.problem.triangle for x in choice.steps)
        self._usual_alpha = ONE if self._alpha is None else self._alpha
        self._is_bare = not (self._has_c or self._more)
        has_rivals = can_do_without_copies(self._problem) or takes_residues(self._problem, self.config, planned.chip)
        self._yields = bool(has_rivals or KERNELS[self.kernel].competes) and not planned.named
        self._run = _PlannedProduct(options, self._problem, self._yields, self._usual_alpha, self._beta).run

    def __getstate__(self) -> dict[str, Any]:
        return self._planned.stored()

    def __setstate__(self, stored: dict[str, Any]) -> None:
        Plan.__init__(self, PlanState.of(stored))

    def __call__(self, a: Any, b: Any, out: Any = None, **values: Any) -> Any:
        """Multiply arrays of any size that are typed and laid out as planned.

        `values` are `alpha`, `beta`, `c`, `bias`, `gate`, the scales, `amax`, `epilogue_args` and `stream`. All numbers
        default to the planned ones.
        """
        if values or not self._is_bare or is_traced():
            return self._checked(a, b, out, **values)
        return self._run(a, b, out, None, self._usual_alpha, self._beta, None, NOTHING, None)

    @untraced
    def _checked(
        self,
        a: Any,
        b: Any,
        out: Any,
        alpha: Any = None,
        beta: Any = None,
        c: Any = None,
        stream: Any = None,
        **values: Any,
    ) -> Any:
        if alpha is None:
            alpha = self._usual_alpha
        elif self._alpha is None:
            raise TypeError(f"alpha={alpha!r} was not planned; pass `alpha` to `plan` too")
        if beta is None:
            beta = self._beta
        elif self._beta is None and not self._has_c:
            raise TypeError(f"beta={beta!r} was not planned; pass `beta` or `c` to `plan` too")
        if (c is not None) != self._has_c:
            raise TypeError("c must be passed to both `plan` and its calls, or to neither")
        more = self._filled(**values) if values or self._more else NOTHING
        return self._run(a, b, out, c, alpha, beta, stream, more, None)

    def _filled(
        self,
        bias: Any = None,
        scale_a: Any = None,
        scale_b: Any = None,
        scale_out: Any = None,
        amax: Any = None,
        epilogue_args: Any = (),
        gate: Any = None,
        scale_gate: Any = None,
        **fixed: Any,
    ) -> dict[str, Any]:
        if fixed:
            raise TypeError(f"{next(iter(fixed))} is no argument of a plan's call; pass options to `plan`")
        more = self._more | fused_values(bias, scale_a, scale_b, scale_out, amax, epilogue_args, gate, scale_gate)
        for name, value in more.items():
            if value is None or name not in self._more:
                raise TypeError(f"{name} must be passed to both `plan` and its calls, or to neither")
        return more

    @property
    def ptx(self) -> str:
        """The kernel's PTX."""
        return compiler.compiled(self._launch, self._planned.chip, "ptx").decode()

    def _symmetry(self) -> str:
        if not self._problem.symmetric:
            return ""
        return f", {'Hermitian' if self._problem.hermitian else 'symmetric'}{', by one triangle' * self._halved}"

    def __repr__(self) -> str:
        problem, launch, planned = self._problem, self._launch, self._planned
        clusters = f" in clusters of {launch.cluster}" if launch.cluster > 1 else ""
        registers = "not known" if planned.registers is None else f"{planned.registers} a thread at launch"
        rows = {
            "product": f"{problem}{self._symmetry()}",
            "arrays": ", ".join(f"{x.name} {orders[0]} {x.dtype}" for x, orders in _orders(problem)),
            "config": self.config,
            "grid": f"{launch.blocks} blocks of {launch.program.threads} threads{clusters}",
            "registers": registers if planned.chip.runs_ptx else "none",
            "copies": planned.copies,
            "why": planned.why,
        }
        lines = [f"  {name:<10} {value}" for name, value in rows.items()]
        return "\n".join([f"{self.kernel} on {planned.chip.name}", *lines])


class _PlannedProduct(Product):
    def __init__(self, options: Options, planned: Problem, yields: bool, alpha: Any, beta: Any) -> None:
        super().__init__(options, alpha, beta)
        self._planned, self._yields = planned, yields

    def call(self, *arguments: Any) -> MatmulCall:
        return _PlannedCall(self._planned, self._yields, *arguments)


class _PlannedCall(MatmulCall):
    """Refuses types or layouts that are not the planned ones."""

    def __init__(self, planned: Problem, yields: bool, *arguments: Any) -> None:
        """If the plan `yields`, a call that its kernel does not suit, or only with too much memory, takes another."""
        self._planned, self._yields = planned, yields
        super().__init__(*arguments, multiply=gradient_product)

    def describe(self) -> None:
        super().describe()
        for (planned, orders), (given, others) in zip(_orders(self._planned), _orders(self.problem), strict=True):
            if planned.dtype != given.dtype or not set(orders) & set(others):
                raise ValueError(
                    f"{given.name} is {others[0]} {given.dtype}, and this plan is for {orders[0]} {planned.dtype}; "
                    "make another plan"
                )
        # TMA cannot describe a K of 0, which leaves only the epilogue.
        if not self.problem.k or (self._yields and not _suits(self.job, self.device.chip)):
            self.job = self.job._replace(kernel=None, config=None)

    def frugal_job(self) -> MatmulJob | None:
        job = self.job._replace(kernel=None, config=None) if self._yields else self.job
        return job.without_copies(self.device.chip)


def _suits(job: MatmulJob, chip: Chip) -> bool:
    """A specialist with no general Config may serve a product that is not its kind, but slowly."""
    if not (kernel := KERNELS[str(job.kernel)]).suits_any_size and not competes(kernel, job.problem, chip):
        return False
    with contextlib.suppress(ValueError):
        job.offers(chip)  # which raises if the kernel cannot serve
        return not costs_too_much(job.problem, job.config, chip)
    return False


def _orders(problem: Problem) -> Iterator[tuple[Operand, list[str]]]:
    """Each array and how it is laid out. A single row or column may be laid out both ways."""
    m, n, k = problem.m, problem.n, problem.k
    for operand, rows, cols in (problem.a, m, k), (problem.b, k, n), (problem.out, m, n):
        contiguous = {
            "row-major": operand.col_stride == 1 or cols == 1 or not rows * cols,
            "column-major": operand.row_stride == 1 or rows == 1 or not rows * cols,
        }
        yield operand, [order for order, holds in contiguous.items() if holds] or ["strided"]
