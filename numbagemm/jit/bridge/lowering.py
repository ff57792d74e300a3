"""Numba's lowering, without its work for debuggers, reference counts and the wording of errors."""

import operator
from collections import Counter
from typing import Any

from numba.cuda import lowering
from numba.cuda.core import ir

from .inference import accesses


class Lowering(lowering.Lower):
    _disable_sroa_like_opt = False

    def _find_singly_assigned_variable(self) -> None:
        """Find the variables that need no stack slot: those that are assigned once, and used only in that block."""
        assigned: Counter[str] = Counter()
        escaping: set[str] = set()
        for block in self.blocks.values():
            local = set()
            for statement in block.body:
                read, targets = accesses(statement)
                escaping.update(name for name in read if name not in local)
                local.update(targets)
                assigned.update(targets)
        self._singly_assigned_vars = {name for name, count in assigned.items() if count == 1} - escaping
        self._blk_local_varmap: dict[str, Any] = {}

    def lower_block(self, block: Any) -> None:
        for statement in block.body:
            self.loc = statement.loc
            if isinstance(statement, ir.assign_types):
                name = statement.target.name
                self.storevar(self.lower_assign(self.typeof(name), statement), name)
            else:
                self.lower_inst(statement)

    def storevar(self, value: Any, name: str) -> None:
        if name in self._singly_assigned_vars:
            self._blk_local_varmap[name] = value
        else:
            self._alloca_var(name, self.typeof(name))
            self.builder.store(value, self.getvar(name))

    def lower_binop(self, result: Any, expression: Any, operation: Any) -> Any:
        if operation in (operator.pow, operator.ipow):  # only a power has other code for a constant operand
            return super().lower_binop(result, expression, operation)
        typing, signature = self.context.typing_context, self.fndesc.calltypes[expression]
        function = typing._lookup_global(operation)
        values = tuple(map(self._cast_var, (expression.lhs, expression.rhs), signature.args))
        codegen = self.context.get_function(function, typing.resolve_function_type(function, signature.args, {}))
        return self.context.cast(self.builder, codegen(self.builder, values), signature.return_type, result)
