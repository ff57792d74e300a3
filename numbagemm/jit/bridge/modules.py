"""A compiled function as text. llvmlite's objects take many times the memory, and slow the garbage collector."""

from llvmlite import ir


class TextModule:
    """Stands for a finished module in one of Numba's libraries, which only prints it and sets its linkage."""

    is_declaration, linkage = False, "linkonce_odr"

    def __init__(self, module: ir.Module) -> None:
        for function in module.functions:
            if not function.is_declaration:
                function.linkage = self.linkage
        self._text = str(module)

    @property
    def functions(self) -> list["TextModule"]:
        return [self]

    def __str__(self) -> str:
        return self._text.replace(f"\ndefine {TextModule.linkage} ", f"\ndefine {self.linkage} ")
