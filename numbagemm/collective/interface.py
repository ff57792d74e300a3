"""What a GEMM kernel declares. Planning and lowering know a kernel through this alone, and a kernel knows no pass."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from ..core.chip import Chip
from ..core.cost import Estimate
from ..core.launch import Launch
from ..core.problem import Problem


class OperandNeeds(NamedTuple):
    """How a Config takes `a`, `b` and the result."""

    # Real operands of one type; float32 as pieces unless it is TF32; 8-bit and TF32 operands aligned and K-major.
    tensor_cores: bool = True
    widens: bool = False  # without `tensor_cores`: whether it takes only floats, any mix of those of 32 bits and more
    one_type: bool = False  # without `tensor_cores`: whether it takes only operands of one type
    aligned: bool = False  # whether the contiguous lines of 16-bit and 64-bit operands too must start on 16 bytes
    whole_vectors: bool = False  # whether aligned lines must also end on 16 bytes, or be padded with zeros
    stores: Literal["any", "rows", "tma"] = "rows"  # how the kernel stores fastest
    swap: bool = False  # whether to compute the transpose of what suits those stores
    pdl: bool = False  # whether the launches around the kernel should use programmatic dependent launch, as it does


class Reduces(NamedTuple):
    """How a Config reduces the rows of a product."""

    height: int  # of a cluster tile
    width: int
    sharers: int  # the warps side by side in it
    slots: int  # the cluster tiles that run at once
    warps: int = 8  # of an SM, that reduce


class Needs(NamedTuple):
    """What the passes of `lowering` must do to a Problem before a Config can take it."""

    operands: OperandNeeds
    split_k: Literal["never", "always", "if faster"] = "if faster"  # through a workspace
    truncates: bool = False  # whether its accumulators round toward zero, which bounds the K of each
    triangles: bool = False  # whether it takes its tiles from `scheduler_for`, and so can compute only a triangle
    last_wave: tuple[int, int] | None = None  # its tile, if a ragged last wave should become a strip
    companion: bool = False  # whether its launch may bring a second kernel
    compile_seconds: float = 1  # a guess for all its kernels, on one core
    residues: bool = False  # whether it takes the product as int8 residues, and so needs none of the above for it
    reduces: Reduces | None = None  # else a product that is to be reduced must be stored
    gates: bool = False  # whether it makes both products of a gate


BY_RESIDUES = Needs(OperandNeeds(tensor_cores=False, one_type=True), "never", residues=True)


class Grid(NamedTuple):
    """How a Config spreads a lowered Problem over a chip."""

    blocks: int  # that all the tiles would take at once
    slots: tuple[int, ...]  # the numbers of blocks with which it is worth filling the chip
    k_shares: int = 1  # the fewest accumulators that share the K of one element, within the launch
    # Whether all the elements are summed in one order, in which `a` and `b` could change places. Then `x @ x.T` is
    # exactly symmetric by itself.
    one_order: bool = False


class Config(Hashable, Protocol):
    """A frozen dataclass. `misfit` and `needs` take a Problem before lowering, and the other methods one after."""

    @property
    def tag(self) -> str:
        """Names the class among its kernel's in stored plans and tuning files, so it never changes."""

    def misfit(self, problem: Problem, chip: Chip) -> str | None:
        """Why this Config cannot take a product that its kernel serves, and the way out."""

    def needs(self, problem: Problem, chip: Chip) -> Needs: ...

    def grid(self, problem: Problem, chip: Chip) -> Grid: ...

    def estimate(self, problem: Problem, chip: Chip) -> Estimate: ...

    def launch(self, problem: Problem, chip: Chip) -> Launch: ...


def _no_config(problem: Problem, chip: Chip) -> None:
    return None


class Kernel(NamedTuple):
    """Its functions take a Problem whose operands are already of one type, if a conversion can make them so."""

    name: str  # as `kernel=` takes it
    forms: tuple[Any, ...]  # the classes of its Configs
    configs: Sequence[Config]  # its general Configs, which suit a product of any size
    refusal: Callable[[Problem, Chip], str | None]  # why it cannot serve a product on a chip
    candidates: Callable[[Problem, Chip], Sequence[Config]]  # the Configs to choose among
    small_batch_config: Callable[[Problem, Chip], Config | None] = _no_config  # for a long batch of small matrices
    # Of a specialist: whether it competes for this product with the first of the other kernels that serves.
    competes: Callable[[Problem, Chip], bool] | None = None
    on_trial: bool = False  # whether it has never met its hardware, so that a default must pass `numbagemm check`
    takes_residues: bool = False  # whether it serves float64 and complex128 on its int8 tensor cores

    @property
    def suits_any_size(self) -> bool:
        return bool(self.configs)
