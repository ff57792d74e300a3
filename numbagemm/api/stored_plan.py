"""All that a plan knows, and the form in which it is pickled.

That form names no class of ours, so that later releases can read it. A change to it, or to the fields of a Config,
needs a new FORMAT and a migration in `of`.
"""

import pickle
import sys
from typing import Any, NamedTuple

import cloudpickle

from ..core.chip import Chip
from ..core.dtypes import SUPPORTED
from ..core.views import View
from ..dispatch.matmul_call import Signature
from ..dispatch.options import Options
from ..jit.snapshots import Snapshot, snapshot
from ..kernels.registry import KERNELS
from ..planning.selection import choose
from ..planning.stored import plain, restored
from ..runtime.gpu_models import chip_stored

FORMAT = 8
PYTHON = "{}.{}".format(*sys.version_info)
AS_THEY_ARE = ("alpha", "beta", "has_c", "more", "registers", "copies", "why", "named")
OF_SIGNATURE = ("writable", "scaled", "whole", "lazy_conjugates", "one_address")


class PlanState(NamedTuple):
    options: Options  # with the kernel, its Config and the result's type pinned
    signature: Signature
    chip: Chip
    alpha: Any
    beta: Any
    has_c: bool
    more: dict[str, Any]  # the further numbers by name, and None for each array
    registers: int | None  # None if the kernel was chosen as the plan was opened, which compiles nothing
    copies: str
    why: str
    named: bool  # whether the caller asked for the kernel

    def stored(self) -> dict[str, Any]:
        options, signature, chip = self.options, self.signature, self.chip
        function = options.function
        return {name: getattr(self, name) for name in AS_THEY_ARE} | {
            "format": FORMAT,
            "transposes": options.transposes,
            "conjugates": options.conjugates,
            "out_dtype": str(options.out_dtype),
            "kernel": options.kernel,
            "config": plain(options.config),
            "epilogue": (PYTHON, cloudpickle.dumps(function.plain())) if isinstance(function, Snapshot) else function,
            "fast": options.fast,
            "layouts": {name: (x.address, x.shape, x.strides, x.dtype.name) for name, x in signature.layouts.items()},
            **{name: getattr(signature, name) for name in OF_SIGNATURE},
            "chip": (chip.name, chip.capability, chip.sm_count, chip.runs_ptx),
        }

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "PlanState":
        """Reads a pickled plan of any format. It touches no GPU, and compiles nothing."""
        if stored["format"] > FORMAT:
            raise ValueError(f"the plan was pickled in format {stored['format']}, by a later numbagemm; upgrade")
        if stored["format"] < 2:  # when a plan kept to its kernel in any case
            stored = stored | {"named": True}
        if stored["format"] < 4:  # when epilogues took only floats. Formats 3, 5, 7 and 8 only added things.
            stored = stored | {"whole": False}
        if stored["format"] < 6:  # when no kernel conjugated, and no product was seen to be symmetric
            stored = stored | {"conjugates": (False, False), "lazy_conjugates": (False, False), "one_address": False}
        # Before format 6, dmma had forms for small matrices.
        retired = stored["kernel"] == "dmma" and stored["config"][0] in ("ByWarp", "ByThread")
        options = Options(
            stored["transposes"],
            SUPPORTED[stored["out_dtype"]],
            stored["kernel"],
            None if retired else restored(KERNELS[stored["kernel"]].forms, stored["config"]),
            _function(*stored["epilogue"]) if isinstance(stored["epilogue"], tuple) else stored["epilogue"],
            stored["fast"],
            scaled=stored["alpha"] is not None,
            conjugates=stored["conjugates"],
        )
        layouts = {name: _layout(*fields) for name, fields in stored["layouts"].items()}
        signature = Signature(layouts, *(stored[name] for name in OF_SIGNATURE))
        state = cls(options, signature, chip_stored(*stored["chip"]), *(stored[name] for name in AS_THEY_ARE))
        return state._chosen_anew() if retired else state

    def _chosen_anew(self) -> "PlanState":
        """With the default choice, as if no kernel had been named."""
        choice = choose(self.signature.described(self.options, self.more)[0], self.chip)
        options = self.options._replace(kernel=choice.kernel, config=choice.config)
        copies = ", ".join(x for x in (self.copies, *choice.copies) if x != "none") or "none"
        return self._replace(options=options, registers=None, copies=copies, why=choice.why, named=False)


def _layout(address: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: str) -> View:
    return View(address, shape, strides, SUPPORTED[dtype])


def _function(python: str, pickled: bytes) -> Snapshot:
    if python != PYTHON:
        raise ValueError(
            f"the plan's epilogue is bytecode of Python {python}, and this is {PYTHON}; make the plan again"
        )
    return snapshot(pickle.loads(pickled))
