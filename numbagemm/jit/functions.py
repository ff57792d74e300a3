"""Device functions, specialised on the object that they are methods of.

In a `@device` method, `self` is a compile-time constant, as are a module's UPPER_CASE names. Before
Numba sees the source, each expression made of constants is replaced by its value, an `if` on one
keeps only the branch taken, and `for i in unroll(n)` is written out, as a loop or inside `tuple(...)`.
Line numbers survive, so errors point into the real file. Methods that fold to the same code share one compile.
"""

import ast
import contextlib
import functools
import inspect
import textwrap
import types
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import numpy as np

from .bridge.calls import DeviceFunction
from .bridge.subroutines import Subroutine

Function = TypeVar("Function", bound=Callable[..., Any])
LITERALS = bool, int, float, str, type(None)

unroll = range
"""A `range` whose loop is written out at compile time, which makes its index a constant."""


def device(function: Function) -> Function:
    """Make a function, or a method of a frozen dataclass, callable from kernels and inlined there.

    The function compiles once for each set of argument types, with no GPU. Called from Python, as Numba's simulator
    does, it runs as written.
    """
    return cast(Function, for_each_owner(_device_function, function))


def for_each_owner(make: Callable[[Any], DeviceFunction], function: Callable[..., Any]) -> Any:
    """Give `make(function)`, or for a method, a property that calls `make` once for each distinct `self`."""
    if next(iter(inspect.signature(function).parameters), None) != "self":
        return make(function)
    return property(functools.cache(lambda owner: make(types.MethodType(function, owner))))


def _device_function(function: Callable[..., Any]) -> DeviceFunction:
    return Subroutine(function, lambda: specialise(function))


_specialised: dict[Hashable, Callable[..., Any]] = {}


def specialise(function: Callable[..., Any]) -> Callable[..., Any]:
    """A plain function that does what `function` does, with its constants folded in."""
    plain = getattr(function, "__func__", function)
    definition, scope = _parsed(plain), dict(plain.__globals__)
    constants: dict[str, Any] = {name: value for name, value in scope.items() if name.isupper()}
    if isinstance(function, types.MethodType):
        constants["self"] = function.__self__
    folder = _Folder(constants, scope, [])
    module = ast.Module([folder.visit(definition)], [])
    declares_memory = {"shared", "array"} <= {*plain.__code__.co_names}  # which each owner must have to itself
    if (key := (function if declares_memory else plain, *folder.folded)) not in _specialised:
        exec(compile(module, inspect.getfile(plain), "exec"), scope)
        _specialised[key] = scope[definition.name]
    return _specialised[key]


@functools.cache
def _parsed(function: Callable[..., Any]) -> ast.FunctionDef:
    """The function's definition, with no decorators, annotations or `self`."""
    lines, first_line = inspect.getsourcelines(function)
    module = ast.parse("\n" * (first_line - 1) + textwrap.dedent("".join(lines)))
    definition = cast(ast.FunctionDef, module.body[0])
    definition.decorator_list, definition.returns = [], None
    definition.args.args = [parameter for parameter in definition.args.args if parameter.arg != "self"]
    for parameter in definition.args.args:
        parameter.annotation = None
    return definition


@functools.cache
def _inputs(node: ast.AST) -> frozenset[str]:
    """The names that must be constants for `node` to be one. A call adds one that never is."""
    if isinstance(node, ast.Name):
        return frozenset([node.id])
    if isinstance(node, ast.Call | ast.Starred):
        return frozenset(["()"])
    return frozenset().union(*map(_inputs, ast.iter_child_nodes(node)))


@functools.cache
def _code(node: ast.expr, file: str) -> types.CodeType:
    return compile(ast.Expression(node), file, "eval")


def _identity(value: Any) -> Hashable:
    """A key that two constants share only if they compile to the same code, as 1 and 1.0 do not."""
    if isinstance(value, Subroutine):
        with contextlib.suppress(Exception):  # if the function is ever called, its compile raises this again
            return value.source()
    if isinstance(value, tuple):
        return type(value), *map(_identity, value)
    if isinstance(value, np.generic):
        return value.dtype, value.tobytes()
    return repr(value) if type(value) in LITERALS else id(value)  # the function's scope keeps that id in use


class _Folder:
    """Copies a syntax tree with `constants` folded in; values with no literal form go into `scope`.

    `folded` records each value and choice, which together with the source determine the copy.
    """

    def __init__(self, constants: dict[str, Any], scope: dict[str, Any], folded: list[Hashable]) -> None:
        self.constants, self.scope, self.folded = constants, scope, folded

    def visit(self, node: Any) -> Any:
        """The folded copy of a node, or of a list of them. A statement may become a list."""
        match node:
            case list():
                return [x for each in map(self.visit, node) for x in (each if isinstance(each, list) else [each])]
            case ast.expr() if self.is_constant(node):
                return ast.copy_location(self.spelt(self.evaluate(node), getattr(node, "attr", "constant")), node)
            case ast.If(test, body, orelse) | ast.IfExp(test, body, orelse) if self.is_constant(test):
                self.folded.append(taken := bool(self.evaluate(test)))
                return self.visit(body if taken else orelse) or ast.copy_location(ast.Pass(), node)
            case ast.For(ast.Name(index), ast.Call(ast.Name("unroll")) as values, body):
                copies = (folder.visit(body) for folder in self.for_each(index, values))
                return [statement for each in copies for statement in each] or ast.copy_location(ast.Pass(), node)
            case ast.Call(
                ast.Name("tuple"),
                [
                    ast.GeneratorExp(
                        item, [ast.comprehension(ast.Name(index), ast.Call(ast.Name("unroll")) as values, [])]
                    )
                ],
            ):
                items = [folder.visit(item) for folder in self.for_each(index, values)]
                return ast.copy_location(ast.Tuple(items, ast.Load()), node)
            case ast.AST() if node._fields and not isinstance(node, ast.Name):
                return ast.copy_location(type(node)(*(self.visit(getattr(node, x)) for x in node._fields)), node)
        return node

    def is_constant(self, node: ast.expr) -> bool:
        return self.constants.keys() >= _inputs(node)

    def evaluate(self, node: ast.expr) -> Any:
        return eval(_code(node, self.scope.get("__file__", "<constant>")), {"unroll": unroll}, self.constants)

    def spelt(self, value: Any, name: str) -> ast.expr:
        self.folded.append(_identity(value))
        if type(value) in LITERALS:
            return ast.Constant(value)
        name = f"{name}_{len(self.scope)}"
        self.scope[name] = value
        return ast.Name(name, ast.Load())

    def for_each(self, index: str, values: ast.expr) -> list["_Folder"]:
        indices = self.evaluate(values)
        self.folded.append(len(indices))
        return [_Folder({**self.constants, index: value}, self.scope, self.folded) for value in indices]
