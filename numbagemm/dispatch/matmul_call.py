"""A Call of `matmul`: the Problem that its arguments make, and the scalars that its kernels take."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..core import dtypes
from ..core.problem import Problem
from ..core.tracing import Untraceable
from ..core.views import View
from ..jit.snapshots import Snapshot
from ..planning.reductions import product_type, reduced
from ..planning.selection import MatmulJob
from ..planning.shapes import Fused, are_transposes, checked_type, describe
from ..runtime import faults
from . import epilogue_arguments, factors, weights
from .call import Call
from .epilogue_arguments import EXTRA
from .loading import Loaded
from .options import PRECISIONS, SCALES, Options, arrays, checked_offsets


class Signature(NamedTuple):
    """What a call's Problem is made from, with its options and the numbers among its values."""

    layouts: Mapping[str, View]
    writable: list[str]  # of the epilogue's arrays
    scaled: bool
    whole: bool = False  # whether the epilogue takes and gives integers
    lazy_conjugates: tuple[bool, bool] = (False, False)  # whether the memory of `a`, and of `b`, holds its conjugate
    one_address: bool = False  # whether `a` and `b` start at the same one, where that may make the result symmetric

    def described(self, options: Options, more: Mapping[str, Any]) -> tuple[Problem, View]:
        a, b, out, c = self.layouts["a"], self.layouts["b"], self.layouts.get("out"), self.layouts.get("c")
        conjugates = options.conjugates[0] != self.lazy_conjugates[0], options.conjugates[1] != self.lazy_conjugates[1]
        terms = self._terms(options, more)
        if not options.reducing:
            others = options.transposes, options.out_dtype, self.scaled, terms, conjugates
            return describe(a, b, out, c, *others, self.one_address)
        dtype = product_type(a, b, options.transposes[0], options.out_dtype, terms.fractional)
        problem, product = describe(a, b, None, c, options.transposes, dtype, self.scaled, terms)
        return reduced(problem, product.shape, options.reducing, self.layouts)

    def _terms(self, options: Options, more: Mapping[str, Any]) -> Fused:
        if not more and options.function is None:
            return Fused(fast=options.fast)
        for name in SCALES:
            if name in self.layouts and dtypes.kind(dtype := checked_type(name, self.layouts[name])) == "complex":
                raise TypeError(f"{name} is {dtype}, and scales are real; use `alpha` or an epilogue")
        gate, scale_gate = self.layouts.get("gate"), "scale_gate" if "scale_gate" in more else "scale_b"
        is_fractional = options.function is not None or any(name in more for name in (*SCALES, "gate"))
        return Fused(
            self.layouts.get("bias"),
            self.layouts.get("scale_a"),
            self.layouts.get("scale_b"),
            self.layouts.get("offsets"),
            epilogue_arguments.spec(options.function, more, self.layouts, self.writable),
            fractional=not self.whole and is_fractional,
            fast=options.fast,
            whole=self.whole,
            k_offsets=self.layouts.get("k_offsets"),
            gate=gate,
            conj_gate=options.conjugates[1],
            scale_gate=(scale_gate, self.layouts[scale_gate]) if gate and scale_gate in self.layouts else None,
        )


class Derivative(NamedTuple):
    """What autograd needs of a product that has no more than a bias, and either `c` or groups."""

    transposes: tuple[bool, bool]
    conjugates: tuple[bool, bool]
    alpha: Any
    beta: Any
    precision: str
    multiply: Any  # `products.gradient_product`, with which backward makes the gradients


class MatmulCall(Call):
    job: MatmulJob
    signature: Signature
    problem: Problem

    conjugable = ("a", "b")

    def __init__(
        self,
        options: Options,
        a: Any,
        b: Any,
        out: Any,
        c: Any,
        alpha: Any,
        beta: Any,
        stream: Any,
        more: Any,
        *,
        multiply: Any = None,
    ) -> None:
        functions = epilogue_arguments.variants(options.function)
        more = {**more, **epilogue_arguments.passed(functions[0])}
        given = arrays(a, b, out, c, more)
        self._numbers = {name: value for name, value in more.items() if name not in given}
        self._numbers |= {"alpha": alpha, "beta": int(c is not None) if beta is None else beta}
        self._factors = [name for name in SCALES if name in self._numbers]
        alpha, beta, _ = self._linear(self._numbers)
        _check_gate(more, beta)
        if beta and c is None:
            if out is None:
                raise ValueError(f"beta={beta} has nothing to scale; pass `c`, or `out` to add to it")
            given["c"], self.aliases = out, {"c": "out"}
        self._gate_scale = "gate" in more and ("scale_gate" if "scale_gate" in more else "scale_b")
        for name in "scale_b", "scale_gate":
            if (apart := self._linear(self._numbers, name)[2]) is not None:
                given[name] = np.array(apart)
                self._factors.remove(name)
        scaled = options.scaled or alpha != 1 or bool(set(self._factors) - {"scale_out"})
        differentiable = {"bias", "offsets", "k_offsets"} if c is None else {"bias"}
        self._multiply = multiply if out is options.function is None and more.keys() <= differentiable else None

        extras = [name for name, x in given.items() if name.startswith(EXTRA) and _is_writable(x)]
        updated = [*extras, "amax"]
        if "offsets" in more:  # groups need not cover all the rows of `out`
            updated.append("out")
        super().__init__(given, "a", stream, () if beta else ("c",), updated)
        if "amax" in more and out is not None and self.overlap("amax", "out"):
            raise ValueError("amax overlaps out; pass an array of its own")
        self._more = {name: None if name in given else value for name, value in more.items()}
        writable = [name for name in extras if not self.copies.get(name, "").startswith("overlaps")]
        keeps_integers = not (options.reducing or self._gate_scale) and factors.are_whole(self.layouts)
        self._may_be_whole = options.function is not None and not self._factors and keeps_integers
        self._integers = keeps_integers and factors.are_whole(self.layouts, alpha, beta) and not more.keys() & SCALES
        lazy, one_address = ("a" in self.lazy_conjugates, "b" in self.lazy_conjugates), self._one_address(options)
        if alpha.imag and sum((*options.conjugates, *lazy)) % 2:  # which leaves a Hermitian product Hermitian no more
            one_address = False
        for function in functions:
            self._options = options._replace(function=function)
            whole = self._integers and self._keeps_integers(function)
            self.signature = Signature(self.layouts, writable, scaled, whole, lazy, one_address)
            if self._compiles(given):
                if function is not functions[0]:
                    function.keep_values_compiled_in()
                    self.is_typical = False
                break
        self.describe()
        if isinstance(options.function, str) and self.problem.accumulator.kind == "c":
            raise TypeError(f"epilogue={options.function!r} is for real numbers, and x is complex; pass a function")
        self._passed = [name for name in more if name not in given and name not in SCALES]
        self.scalars = self._scalars(alpha, beta, self._numbers)
        self.cleared, self.may_fault = more.keys() & {"amax"}, isinstance(options.function, Snapshot)

    def describe(self) -> None:
        if len(self.views) < len(self.layouts):  # a `c` that is never read is checked like any other
            self.signature._replace(layouts=self.layouts).described(self._options, self._more)
        self.signature = self.signature._replace(layouts={name: self.layouts[name] for name in self.views})
        self.problem, self.result = self.signature.described(self._options, self._more)
        if self.problem.offsets:
            on_host = self.on_host.get("offsets")  # to check those on a device would mean waiting
            covered = on_host is not None and checked_offsets(on_host.tolist(), self.problem.m)
            self.problem = replace(self.problem, zeroes_gaps=not covered and "out" not in self.views)
        self.job = MatmulJob(self.problem, self._options.kernel, self._options.config)

    def run(self, given: Mapping[str, Any], stream: Any) -> Any:
        """Where there is no room, a named kernel does without its copies, and a default without residues."""
        try:
            return super().run(given, stream)
        except MemoryError:
            if not (frugal := self.frugal_job()):
                raise
        self.job = frugal
        return super().run(given, stream)

    def frugal_job(self) -> MatmulJob | None:
        return self.job.without_copies(self.device.chip)

    def load(self) -> Loaded:
        loaded, problem = super().load(), self.problem
        weight = problem.b, problem.n, problem.k, problem.a.dtype, problem.out.dtype, problem.epilogue.function
        weights.met(weight, problem.m * problem.batch_count, self.device, lambda job: job, self.job)
        return loaded

    def _one_address(self, options: Options) -> bool:
        """Copies may be laid out as each other's transpose though their originals are not, so those are asked here."""
        a, b = self.original("a"), self.original("b")
        copied = "a" in self.copies or "b" in self.copies
        return a.address == b.address and (not copied or are_transposes(a, b, options.transposes))

    def _linear(self, numbers: Mapping[str, Any], of_weight: str = "scale_b") -> tuple[Any, Any, float | None]:
        """`alpha` with the scales in it, and `beta`; and the weight's scale, if that must reach the kernel apart."""
        alpha, beta = factors.checked_number("alpha", numbers["alpha"]), factors.checked_number("beta", numbers["beta"])
        if not self._factors:
            return alpha, beta, None
        scale_a, scale_b = (
            factors.checked_real(name, numbers[name]) if name in self._factors else 1 for name in ("scale_a", of_weight)
        )
        if factors.leave_range_together(alpha * scale_a, scale_b):
            return alpha * scale_a, beta, scale_b
        return alpha * (scale_a * scale_b), beta, None

    def _scalars(self, alpha: Any, beta: Any, numbers: Mapping[str, Any]) -> dict[str, Any]:
        number, result = self.problem.accumulator, self.result.dtype
        scalars = {
            "alpha": factors.converted("alpha", alpha, number, result),
            "beta": factors.converted("beta", beta, number, result),
        }
        if self._gate_scale:
            gate_alpha, _, apart = self._linear(numbers, self._gate_scale)
            if apart is not None:
                raise Untraceable
            scalars["gate_alpha"] = factors.converted("alpha", gate_alpha, number, result)
        if "scale_out" in self._factors:
            scalars["scale_out"] = number.type(factors.checked_real("scale_out", numbers["scale_out"]))
        for name in self._passed:
            scalars[name] = epilogue_arguments.as_passed(name, numbers[name])
        return scalars

    def scalars_for(self, numbers: Mapping[str, Any]) -> dict[str, Any]:
        alpha, beta, apart = self._linear(numbers := {**self._numbers, **numbers})
        if apart is not None or (self._may_be_whole and factors.are_whole(self.layouts, alpha, beta) != self._integers):
            raise Untraceable
        scalars = self._scalars(alpha, beta, numbers)
        for name in self._passed:
            if type(scalars[name]) is not type(self.scalars[name]):
                raise Untraceable
        return scalars

    def derivative(self, numbers: Mapping[str, Any] | None) -> Derivative | None:
        if not self._multiply:
            return None
        alpha, beta, _ = self._linear(self._numbers | dict(numbers or {}))
        options = self._options
        return Derivative(options.transposes, options.conjugates, alpha, beta, PRECISIONS[options.fast], self._multiply)

    def _keeps_integers(self, function: Any) -> bool:
        if not isinstance(function, Snapshot):
            return bool(function == "relu")
        number = dtypes.accumulator(self.views["a"].dtype, self.views["b"].dtype, dtypes.INT64, whole=True)
        traits = epilogue_arguments.traits(epilogue_arguments.spec(function, self._more, self.layouts, ()), number)
        return bool(traits and traits.whole)

    def _compiles(self, given: Mapping[str, Any]) -> bool:
        """Whether the user's function can be compiled. If so, this notes what it writes and raises."""
        if not isinstance(self._options.function, Snapshot):
            return False
        problem, _ = self.signature.described(self._options, self._more)
        if not (traits := epilogue_arguments.traits(problem.epilogue, problem.accumulator)):
            return False
        extras = [each.name for each in problem.epilogue.extras]
        for name in (extras[place - 2] for place in traits.written):  # after `x` and `at`
            self.writes(name, given[name], beside=extras)
        faults.expect(traits.raises)
        self.awaits_fault = any(each.place for each in traits.raises)
        return True

    def admit(self) -> None:
        self.device.admit(self.problem)


def _check_gate(more: Mapping[str, Any], beta: Any) -> None:
    if "gate" not in more:
        if "scale_gate" in more:
            raise TypeError("scale_gate has nothing to scale; pass `gate`, or leave it out")
    elif beta or "bias" in more:
        raise TypeError(
            f"{'bias' if 'bias' in more else f'c, with beta={beta},'} could belong to either product of a gate; "
            "add the gate's in the epilogue's function, and b's as one more column of a and row of b"
        )


def _is_writable(array: Any) -> bool:
    return not isinstance(array, np.ndarray) or array.flags.writeable
