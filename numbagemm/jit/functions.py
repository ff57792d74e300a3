"""Device functions, specialised on the object that they are methods of.

In a `@device` method, `self` is a compile-time constant, as are a module's UPPER_CASE names. Before
Numba sees the source, each expression made of constants is replaced by its value, an `if` on one
keeps only the branch taken, and `for i in unroll(n)` is written out, as a loop or inside `tuple(...)`.
Line numbers survive, so errors point into the real file.
"""

import ast
import copy
import functools
import inspect
import textwrap
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

from .bridge.calls import DeviceFunction, subroutine

Function = TypeVar("Function", bound=Callable[..., Any])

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
    return subroutine(function, functools.cache(lambda: specialise(function)))


def specialise(function: Callable[..., Any]) -> Callable[..., Any]:
    """A plain function that does what `function` does, with its constants folded in."""
    lines, first_line = inspect.getsourcelines(function)
    module = ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))), first_line - 1)
    definition = cast(ast.FunctionDef, module.body[0])
    definition.decorator_list, definition.returns = [], None
    for parameter in definition.args.args:
        parameter.annotation = None

    scope = dict(function.__globals__)
    constants: dict[str, Any] = {name: value for name, value in scope.items() if name.isupper()}
    if isinstance(function, types.MethodType):
        constants[definition.args.args.pop(0).arg] = function.__self__
    definition.body = _Folder(constants, scope).block(definition.body)
    exec(compile(ast.fix_missing_locations(module), inspect.getfile(function), "exec"), scope)
    return cast(Callable[..., Any], scope[definition.name])


class _Folder(ast.NodeTransformer):
    """Folds `constants` into a function body; values with no literal form go into `scope`."""

    def __init__(self, constants: dict[str, Any], scope: dict[str, Any]) -> None:
        self.constants, self.scope = constants, scope

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return cast(ast.Module, self.generic_visit(ast.Module(statements, []))).body

    def is_constant(self, node: ast.expr) -> bool:
        return not any(
            isinstance(part, ast.Call | ast.Starred) or (isinstance(part, ast.Name) and part.id not in self.constants)
            for part in ast.walk(node)
        )

    def evaluate(self, node: ast.expr) -> Any:
        code = compile(ast.Expression(node), self.scope.get("__file__", "<constant>"), "eval")
        return eval(code, {"unroll": unroll}, self.constants)

    def visit(self, node: ast.AST) -> Any:
        if not isinstance(node, ast.expr) or not self.is_constant(node):
            return super().visit(node)
        value = self.evaluate(node)
        if type(value) in (bool, int, float, str, type(None)):
            return ast.copy_location(ast.Constant(value), node)
        name = f"{getattr(node, 'attr', 'constant')}_{len(self.scope)}"
        self.scope[name] = value
        return ast.copy_location(ast.Name(name, ast.Load()), node)

    def visit_If(self, node: ast.If) -> Any:
        if not self.is_constant(node.test):
            return self.generic_visit(node)
        return self.block(node.body if self.evaluate(node.test) else node.orelse) or ast.Pass()

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if not self.is_constant(node.test):
            return self.generic_visit(node)
        return self.visit(node.body if self.evaluate(node.test) else node.orelse)

    def visit_For(self, node: ast.For) -> Any:
        match node:
            case ast.For(ast.Name(index), ast.Call(ast.Name("unroll")) as values, body):
                copies = (folder.block(copy.deepcopy(body)) for folder in self.for_each(index, values))
                return [statement for statements in copies for statement in statements] or ast.Pass()
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> Any:
        match node:
            case ast.Call(
                ast.Name("tuple"),
                [
                    ast.GeneratorExp(
                        item, [ast.comprehension(ast.Name(index), ast.Call(ast.Name("unroll")) as values, [])]
                    )
                ],
            ):
                items = [folder.visit(copy.deepcopy(item)) for folder in self.for_each(index, values)]
                return ast.copy_location(ast.Tuple(items, ast.Load()), node)
        return self.generic_visit(node)

    def for_each(self, index: str, values: ast.expr) -> list["_Folder"]:
        return [_Folder({**self.constants, index: value}, self.scope) for value in self.evaluate(values)]
