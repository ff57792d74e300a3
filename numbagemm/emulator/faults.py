"""The exception that the emulator raises."""


class Fault(RuntimeError):
    """The kernel did what PTX leaves undefined, or what the emulator does not know."""
