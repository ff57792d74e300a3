"""Host functions: Python that Numba compiles for the CPU, and that Python then calls as cheaply as a builtin.

A host function sees every pointer and Python object as an address. Its machine code is plain bytes that need nothing of
Numba, so they can be cached, and loaded in a millisecond. This module is not in `jit`, as a worker that
compiles them would then spend a second on importing `numba.cuda`.
"""

import contextlib
import ctypes
import types as python_types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, config
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic

WORD = ir.IntType(64)
FASTCALL = 0x80  # the calling convention `(self, arguments, count)`
ENTRY = """
define ptr @numbagemm_{name}(ptr %self, ptr %arguments, i64 %count) {{
  %result = alloca i64
  %error = alloca ptr
  %none = ptrtoint ptr %self to i64
  %start = ptrtoint ptr %arguments to i64
  %status = call i32 @"{body}"(ptr %result, ptr %error, i64 %none, i64 %start)
  %object = load ptr, ptr %result
  ret ptr %object
}}
"""


def host(function: Callable[..., Any]) -> Any:
    """Make a function callable from host functions. It must not raise, nor make an array."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False, "debug": False}
    # Unlike `njit`, a Dispatcher compiles under NUMBA_DISABLE_JIT too.
    return CPUDispatcher(function, targetoptions=options | {"nopython": True, "error_model": "numpy"})


def _pointer_to(element: Any) -> Any:
    def pointer(_: Any, address: Any) -> Any:
        def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
            return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

        return types.CPointer(element)(types.int64), codegen

    return intrinsic(pointer)


int32s, words, floats = map(_pointer_to, (types.int32, types.int64, types.float64))


def _called(builder: ir.IRBuilder, callee: Any, returns: ir.Type, arguments: ir.Value) -> ir.Value:
    values = cgutils.unpack_tuple(builder, arguments)
    values = [x if x.type == ir.DoubleType() or x.type == WORD else builder.sext(x, WORD) for x in values]
    kind = ir.FunctionType(returns, [x.type for x in values])
    if isinstance(callee, str):
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, callee), values)
    return builder.call(builder.inttoptr(callee, kind.as_pointer()), values)


def c_function(name: str) -> Any:
    """A function of Python's C API or the C library. It takes words and floats, and returns a word or nothing."""

    def function(_: Any, *arguments: Any) -> Any:
        packed = types.StarArgTuple.from_types([types.unliteral(x) for x in arguments])
        return types.int64(packed), lambda _, builder, __, values: _called(builder, name, WORD, values[0])

    return intrinsic(function)


@intrinsic  # type: ignore[untyped-decorator]
def call(_: Any, address: Any, *arguments: Any) -> Any:
    """Call the C function at `address`, which takes words and returns a status."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.sext(_called(builder, values[0], ir.IntType(32), values[1]), WORD)

    return types.int64(types.int64, types.StarArgTuple.from_types([types.unliteral(x) for x in arguments])), codegen


def _machine() -> Any:
    """For any CPU of this architecture, as a cache may be shared among machines."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    reloc = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(opt=2, reloc=reloc, codemodel="jitdefault", jit=True)


@contextlib.contextmanager
def _jit_enabled() -> Iterator[None]:
    """Under NUMBA_DISABLE_JIT, Numba could not compile its own overloads of builtins."""
    disabled, config.DISABLE_JIT = config.DISABLE_JIT, False
    try:
        yield
    finally:
        config.DISABLE_JIT = disabled


def object_code(functions: Sequence[Any]) -> bytes:
    """The machine code of host functions that each take `(None, arguments)`, and give a new reference."""
    module = None
    for function in functions:
        with _jit_enabled():
            function.compile(signature := (types.int64, types.int64))
        body = function.overloads[signature].fndesc.llvm_func_name
        part = binding.parse_assembly(
            function.inspect_llvm(signature) + ENTRY.format(name=function.__name__, body=body)
        )
        if module is None:
            module = part
        else:
            module.link_in(part)
    return bytes(_machine().emit_object(module))


class _Method(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def builtins_of(code: bytes, names: Sequence[str]) -> Any:
    """The functions in `object_code`'s result, as attributes. Their code stays loaded until the process ends."""
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    methods = {x: _Method(x.encode(), engine.get_function_address(f"numbagemm_{x}"), FASTCALL, None) for x in names}
    engine.detach()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(methods))
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.POINTER(_Method), ctypes.py_object, ctypes.c_void_p)
    new = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    return python_types.SimpleNamespace(**{name: new(method, None, None) for name, method in methods.items()})
