"""Numba's type inference, which here revisits a statement only if the type of one of its variables has changed."""

from dataclasses import dataclass
from typing import Any

from numba.cuda.core import errors, ir, typeinfer


def accesses(statement: Any) -> tuple[list[str], list[str]]:
    """The names of the variables that a statement reads, and of the one that it assigns, if any."""
    if not isinstance(statement, ir.assign_types):
        return [variable.name for variable in statement.list_vars()], []
    value = statement.value
    read = value.list_vars() if isinstance(value, ir.expr_types) else [value] if isinstance(value, ir.var_types) else []
    return [variable.name for variable in read], [statement.target.name]


@dataclass
class _Statement:
    constraints: list[Any]
    variables: list[Any]
    seen: list[Any] | None = None  # the types of the variables when the constraints were last applied
    error: Exception | None = None  # a later round may yet bring types that go together


class Inference(typeinfer.TypeInferer):
    def __init__(self, context: Any, function: Any) -> None:
        super().__init__(context, function, errors.WarningsFixer(errors.NumbaWarning))
        self._statements: list[_Statement] = []

    def constrain_statement(self, statement: Any) -> None:
        known = len(self.constraints.constraints)
        super().constrain_statement(statement)
        if constraints := self.constraints.constraints[known:]:
            read, assigned = accesses(statement)
            self._statements.append(_Statement(constraints, [self.typevars[name] for name in read + assigned]))

    def propagate(self, raise_errors: bool = True) -> None:
        while sum(map(self._revisit, self._statements)):
            pass
        if error := next((each.error for each in self._statements if each.error), None):
            raise error

    def _revisit(self, statement: _Statement) -> bool:
        if statement.seen == [variable.type for variable in statement.variables]:
            return False
        statement.error = None
        for constraint in statement.constraints:
            try:
                constraint(self)
            except errors.TypingError as error:
                statement.error = error
        statement.seen = [variable.type for variable in statement.variables]
        return True
