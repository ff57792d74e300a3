"""Compiles one of our own functions to NVVM IR, with only those of Numba's passes that they need.

A kernel is about a hundred small functions, on which Numba's own pipeline spends most of its time between passes.
"""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from numba.cuda import compiler, typing, utils
from numba.cuda.core import (
    analysis,
    bytecode,
    callconv,
    funcdesc,
    interpreter,
    ir_utils,
    rewrites,
    ssa,
    transforms,
)
from numba.cuda.core.compiler import StateDict
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.core.targetconfig import ConfigStack
from numba.cuda.core.typed_passes import PreLowerStripPhis
from numba.cuda.descriptor import cuda_target
from numba.cuda.flags import CUDAFlags

from .contexts import Target, Typing
from .inference import Inference
from .lowering import Lowering
from .modules import TextModule

CC = 7, 5  # only a label, as the IR serves any chip
FLAGS = CUDAFlags()
FLAGS.no_compile = FLAGS.no_cpython_wrapper = FLAGS.no_cfunc_wrapper = FLAGS.forceinline = True
FLAGS.error_model, FLAGS.inline, FLAGS.compute_capability = "numpy", "never", CC


class Compiled(NamedTuple):
    signature: Any
    fndesc: Any
    library: Any


_refused: set[tuple[Any, ...]] = set()  # Numba retries a call that fails, at each level of calls


def compile_function(function: Callable[..., Any], arguments: tuple[Any, ...], c_name: str = "") -> Compiled:
    """Compile `function` to be inlined. Given a `c_name`, it has that name and C's calling convention."""
    abi, abi_info = ("c", {"abi_name": c_name}) if c_name else ("numba", {})
    with global_compiler_lock, collector_paused():
        if (function, arguments) not in _refused and not _target().enable_nrt:  # our lowering counts no references
            try:
                with utils.numba_target_override(), ConfigStack().enter(FLAGS):
                    code = _translated(function, arguments)
                    return _lowered(code, _inferred(code, arguments), abi_info)
            except TypeError:  # one of ours, which is already worded for the user
                raise
            except Exception:
                _refused.add((function, arguments))
        # Numba's own pipeline has a pass that the function needs, or else says what is wrong with it.
        full = compiler.compile_cuda(function, None, arguments, forceinline=True, cc=CC, abi=abi, abi_info=abi_info)
        return Compiled(full.signature, full.fndesc, full.library)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which a compile's many new objects would send through the whole heap."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@functools.cache
def _target() -> Any:
    cuda_target.target_context.refresh()
    target = Target(Typing())
    return target.subtarget(error_model=callconv.create_error_model("numpy", callconv.CUDACallConv(target)))


class _Interpreter(compiler.CUDABytecodeInterpreter):
    def post_process(self, peepholes: list[Any], code: Any) -> Any:
        unneeded = interpreter.peep_hole_delete_with_exit, interpreter.peep_hole_fuse_dict_add_updates
        return super().post_process([each for each in peepholes if each not in unneeded], code)


def _translated(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """The function in Numba's IR, in SSA form."""
    identity = bytecode.FunctionIdentity.from_function(function)
    code = _Interpreter(identity).interpret(bytecode.ByteCode(identity))
    branches = len(code.blocks) > 1
    analysis.rewrite_semantic_constants(code, arguments)
    if branches:
        code.blocks = transforms.canonicalize_cfg(code.blocks)
        analysis.dead_branch_prune(code, arguments)
    state = StateDict(func_ir=code, args=arguments, typingctx=_target().typing_context, targetctx=_target())
    for kind in rewrites.rewrite_registry.rewrites["before-inference"]:
        rewrite = kind(state)
        for label in code.blocks:
            while rewrite.match(code, code.blocks[label], None, None):
                code.blocks[label] = rewrite.apply()
    if branches or any(len(values) > 1 for values in code._definitions.values()):
        ssa.reconstruct_ssa(code)
        code._definitions = ir_utils.build_definitions(code.blocks)
    if branches:
        analysis.dead_branch_prune(code, arguments)
    return code


def _inferred(code: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The types of the function's variables, the type of its result, and the signatures of its calls."""
    target = _target()
    target.refresh()
    inference = Inference(target.typing_context, code)
    with target.typing_context.callstack.register(target.target, inference, code.func_id, arguments):
        for index, (name, argument) in enumerate(zip(code.arg_names, arguments, strict=True)):
            inference.seed_argument(name, index, argument)
        inference.build_constraint()
        inference.propagate()
        return inference.unify()


def _lowered(code: Any, inferred: tuple[Any, ...], abi_info: dict[str, str]) -> Compiled:
    target, (variables, result, calls) = _target(), inferred
    convention = (callconv.CUDACABICallConv if abi_info else callconv.CUDACallConv)(target)
    code.generator_info = None
    PreLowerStripPhis()._strip_phi_nodes(code)
    # The name is unique without the argument types, which are long.
    fndesc = funcdesc.PythonFunctionDescriptor.from_specialized_function(
        code, variables, result, calls, lambda name, _, **options: convention.mangler(name, (), **options),
        inline=True, noalias=False, abi_tags=(), call_conv=convention, abi_info=abi_info,
    )  # fmt: skip
    library = target.codegen().create_library(fndesc.qualname)
    with target.push_code_library(library):
        Lowering(target, library, fndesc, code).lower()
    if not abi_info:
        library._module = TextModule(library._module)
    library.finalize()
    fndesc.typemap = fndesc.calltypes = None  # they would keep all of the IR alive
    return Compiled(typing.signature(result, *fndesc.argtypes), fndesc, library)
