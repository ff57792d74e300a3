"""`kernel`: a user's function with its block, its tensor maps and its shared memory, ready to be launched."""

import functools
import inspect
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, ClassVar

from ..core import checks
from ..jit.hosted import Hosted
from .declarations import SharedTile, TmaTile, Warps, room_for
from .kinds import BLOCK, WARP
from .pipeline import BARRIER_BYTES
from .program import Allocated, Passed, UsersProgram
from .stages import Pipeline
from .swizzle import ALIGNMENT
from .tma import MappedArray, MappedTile
from .warp_roles import Role

CLUSTERS, OPTIONS = (1, 2, 4, 8), ("grid", "stream")


def kernel(
    warps: Warps | tuple[Role, ...],
    *,
    loads: Mapping[str, TmaTile] | None = None,
    stores: Mapping[str, TmaTile] | None = None,
    shared: Mapping[str, TmaTile | SharedTile | Pipeline] | None = None,
    shared_bytes: int = 0,
    cluster: int = 1,
    blocks_per_sm: int = 1,
    fastmath: bool = False,
) -> Callable[[Callable[..., None]], "Kernel"]:
    """Make a function a kernel, as `cuda.jit` does. Launch it with `function(*arguments, grid=..., stream=None)`.

    Args:
        warps: The block: a `Warps`, or all the roles from one `tiles.roles`.
        loads: The parameters whose arrays TMA reads, each with its tile. The kernel gets their tensor maps.
        stores: The same, for arrays that TMA writes, and may read.
        shared: The parameters that are shared memory, each with its tile or pipeline. A launch leaves them out.
        shared_bytes: More shared memory, for `SharedTile.at` and `cuda.shared.array(0, ...)`.
        cluster: The blocks, adjacent in x, that run together and share the tiles that are `multicast`.
        blocks_per_sm: The blocks for which an SM must have registers.
        fastmath: As in `cuda.jit`, for the function and all that it calls.
    """
    roles: tuple[Role, ...]
    if isinstance(warps, Warps):
        threads, roles = warps.threads, ()
    elif isinstance(warps, tuple | list) and warps and all(isinstance(role, Role) for role in warps):
        threads, roles = warps[0].block_threads, tuple(warps)
        if any(role.block != tuple(x.warps for x in roles) for role in roles):
            raise ValueError(f"warps={warps!r} are not the roles of one block; pass all that one `tiles.roles` gave")
    else:
        raise TypeError(f"warps={warps!r} is not a block; write `@tiles.kernel(tiles.Warps(4, 1))`, or pass the roles")
    blocks_per_sm = checks.integer("blocks_per_sm", blocks_per_sm, range(1, 33), "1 to 32")
    if blocks_per_sm > 1 and any(role.registers for role in roles):
        raise ValueError(f"blocks_per_sm={blocks_per_sm}, but the roles share out a whole SM's registers; pass 1")
    return functools.partial(
        Kernel,
        threads=threads,
        roles=roles,
        loads=_by_parameter("loads", loads, TmaTile, "a TmaTile"),
        stores=_by_parameter("stores", stores, TmaTile, "a TmaTile"),
        shared=_by_parameter("shared", shared, TmaTile | SharedTile | Pipeline, "a TmaTile, SharedTile or Pipeline"),
        own_bytes=checks.integer("shared_bytes", shared_bytes, range(2**31), "a number of bytes"),
        cluster=checks.integer("cluster", cluster, CLUSTERS, "1, 2, 4 or 8"),
        blocks_per_sm=blocks_per_sm,
        fastmath=checks.flag("fastmath", fastmath),
    )


def _by_parameter(name: str, given: Any, kinds: Any, wanted: str) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise TypeError(f"{name}={given!r} is not a dict; pass one from each parameter's name to {wanted}")
    for parameter, value in (given or {}).items():
        if not isinstance(value, kinds):
            raise TypeError(f"{name}[{parameter!r}] is {value!r}; pass {wanted}")
    return dict(given or {})


class Kernel:
    """What `tiles.kernel` makes of a function."""

    launch: ClassVar[Callable[..., None]]  # from `api/`, which `tiles/` cannot import

    def __init__(
        self,
        function: Callable[..., None],
        *,
        threads: int,
        roles: tuple[Role, ...],
        loads: dict[str, TmaTile],
        stores: dict[str, TmaTile],
        shared: dict[str, Any],
        own_bytes: int,
        cluster: int,
        blocks_per_sm: int,
        fastmath: bool,
    ) -> None:
        if not isinstance(function, FunctionType):
            raise TypeError(f"{function!r} is not a plain function; use `@tiles.kernel` in place of `@cuda.jit`")
        functools.update_wrapper(self, function)
        self.name, self.threads, self.cluster, self.blocks_per_sm = function.__name__, threads, cluster, blocks_per_sm
        self.maps, self.stores, self.shared = loads | stores, stores.keys(), shared
        self._function, self._roles, self._fastmath = function, roles, fastmath

        self._parameters = inspect.signature(function).parameters
        self._check_parameters([*loads, *stores, *shared])
        self._check_declarations()
        self.signature = inspect.Signature([x for name, x in self._parameters.items() if name not in shared])
        self._allocated, self.shared_bytes = self._laid_out(own_bytes)

    def __call__(self, *arguments: Any, grid: Any = None, stream: Any = None, **named: Any) -> None:
        """Launch `grid` blocks: a number, up to three, or "persistent" for as many as the GPU runs at once."""
        self.launch(arguments, named, grid, stream)

    def __getitem__(self, configuration: Any) -> None:
        raise TypeError(f"{self.name} knows its block, and takes no [grid, block]; call `{self.name}(..., grid=...)`")

    def __repr__(self) -> str:
        return f"<tiles.kernel {self.name}: {self.threads} threads, {self.shared_bytes} bytes of shared memory>"

    @property
    def hopper_features(self) -> list[str]:
        """What it declares of that which came with Hopper."""
        uses = {
            "TMA": self.maps or any(isinstance(x, TmaTile) for x in self.shared.values()),
            "mbarrier pipelines": any(isinstance(x, Pipeline) for x in self.shared.values()),
            "clusters": self.cluster > 1,
            "roles with registers": any(role.registers for role in self._roles),
        }
        return [name for name, used in uses.items() if used]

    def program(self, ranks: Mapping[str, int], pdl: bool) -> UsersProgram:
        """The Program for mapped arrays with these numbers of axes."""
        parameters: dict[str, Passed | Allocated] = dict(self._allocated)
        for place, name in enumerate(self.signature.parameters):
            parameters[name] = Passed(place, MappedArray(self.tile(name), ranks[name]) if name in self.maps else None)
        in_order = tuple(parameters[name] for name in self._parameters)
        return UsersProgram(self._hosted, in_order, self.shared_bytes, self.cluster, pdl)

    def tile(self, name: str) -> MappedTile:
        """The tile of a mapped parameter."""
        kind, sharers = self.maps[name]._kind, self.cluster if self.maps[name].multicast else 1
        return MappedTile(kind.dtype, kind.shape, kind.column_major, kind.swizzle, sharers, name in self.stores)

    @functools.cached_property
    def _hosted(self) -> Hosted:
        """The function with the values that its globals have at the first launch."""
        hosted = Hosted.of(self._function, self.threads, self._fastmath)
        self._require_roles(hosted.snapshot.values)
        return hosted

    def _require_roles(self, used: Any) -> None:
        if stray := next((x for x in used if isinstance(x, Role) and x not in self._roles), None):
            raise ValueError(
                f"{self.name} uses {stray}, which is not among its `warps`; pass it the roles that it uses"
            )

    def _check_parameters(self, declared: list[str]) -> None:
        for name, parameter in self._parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.POSITIONAL_ONLY):
                raise TypeError(
                    f"{self.name} has the {parameter.kind.description} parameter {name}; make it a plain one"
                )
            if name in OPTIONS:
                raise ValueError(f"{self.name} has a parameter {name}, which is an option of its launch; rename it")
        for name in declared:
            if name not in self._parameters:
                raise ValueError(f"{self.name} has no parameter {name!r}; declare only {', '.join(self._parameters)}")
            if declared.count(name) > 1:
                raise ValueError(f"{name!r} is declared twice; put it in only one of `loads`, `stores` and `shared`")

    def _check_declarations(self) -> None:
        for pipeline in (x for x in self.shared.values() if isinstance(x, Pipeline)):
            self._require_roles([pipeline.producer, pipeline.consumer])
            if self._roles and not (pipeline.producer and pipeline.consumer):
                raise ValueError(
                    f"{self.name} has roles, which its Pipeline lacks; give that a producer and a consumer"
                )
        for name, tile in self.maps.items():
            if tile.multicast and name in self.stores:
                raise ValueError(f"stores[{name!r}] is multicast, which only a load can be; declare another TmaTile")
            if tile.multicast and tile._kind.lines % (BLOCK * self.cluster):
                raise ValueError(
                    f"loads[{name!r}] has {tile._kind.lines} lines, of which cluster={self.cluster} gives each block "
                    f"an equal share; use a multiple of {BLOCK * self.cluster}"
                )

    def _laid_out(self, own_bytes: int) -> tuple[dict[str, Allocated], int]:
        """Shared memory holds the kernel's own bytes, then the tiles and stages, and then the barriers."""
        sizes = {name: x.nbytes if isinstance(x, Pipeline) else room_for(x) for name, x in self.shared.items()}
        at = own_bytes + -own_bytes % ALIGNMENT if sizes else own_bytes
        allocated, end = {}, at + sum(sizes.values())
        for name, declared in self.shared.items():
            if isinstance(declared, Pipeline):
                allocated[name] = Allocated(declared.placed(at, end, self.threads // WARP, self.cluster))
                end += 2 * BARRIER_BYTES * declared.stages
            else:
                allocated[name] = Allocated(declared._kind, at)
            at += sizes[name]
        return allocated, end
