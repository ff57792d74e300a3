"""NumPy's rules for `einsum` and `tensordot`: which label each axis has, and how long it is."""

import numbers
import operator
import re
import string
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

LETTERS = string.ascii_uppercase + string.ascii_lowercase  # in the order of the integers of a sublist
UNNAMED = "".join(map(chr, range(0x100, 0x180)))  # labels for the axes of an ellipsis, and for those of `tensordot`
Shapes = Sequence[tuple[int, ...]]


class Equation(NamedTuple):
    """A label for each axis of each operand and of the result."""

    inputs: tuple[str, ...]
    output: str
    quoted: str  # what the caller wrote, for errors

    def extents(self, shapes: Shapes) -> dict[str, int]:
        """The length of each label, to which those of 1 broadcast."""
        extents: dict[str, int] = {}
        for place, (labels, shape) in enumerate(zip(self.inputs, shapes, strict=True)):
            own: dict[str, int] = {}
            for label, extent in zip(labels, shape, strict=True):
                if own.setdefault(label, extent) != extent:
                    raise ValueError(
                        f"{self.quoted} repeats {label!r} in operands[{place}], of shape {shape}, where it is "
                        f"{own[label]} and {extent} long; a diagonal needs axes of one length"
                    )
                if extents.get(label, 1) == 1:
                    extents[label] = extent
                elif extent not in (1, extents[label]):
                    raise ValueError(
                        f"{self.quoted} does not suit shapes {', '.join(map(str, shapes))}: "
                        f"{repr(label) if label in LETTERS else 'an axis of `...`'} is {extent} long in "
                        f"operands[{place}] and {extents[label]} before it; the lengths must be equal or 1"
                    )
        return extents


def parsed(subscripts: str, shapes: Shapes) -> Equation:
    quoted = f"subscripts={subscripts!r}"
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    *terms, last = (_term(term, quoted) for term in (*left.split(","), right))
    if len(terms) != len(shapes):
        raise ValueError(f"{quoted} has terms for {len(terms)} operand(s), and {len(shapes)} were given")

    inputs, spread = [], ""
    for place, ((before, dots, after), shape) in enumerate(zip(terms, shapes, strict=True)):
        if (spare := len(shape) - len(before + after)) < 0 or (spare and not dots):
            raise ValueError(
                f"{quoted} gives operands[{place}] the term {before + dots + after!r}, and it has shape {shape}; "
                "give each axis one letter, or use `...` for the rest"
            )
        inputs.append(before + UNNAMED[:spare][::-1] + after)
        spread = max(spread, UNNAMED[:spare][::-1], key=len)

    if not arrow:
        once = sorted(label for label in set(left) if label in LETTERS and left.count(label) == 1)
        return Equation(tuple(inputs), spread + "".join(once), quoted)
    before, dots, after = last
    for label in before + after:
        if label not in left or right.count(label) > 1:
            fault = "more than once" if label in left else "and in no operand"
            raise ValueError(f"{quoted} has {label!r} in the result {fault}; name each axis of the result once")
    if spread and not dots:
        raise ValueError(f"{quoted} leaves out of the result the {len(spread)} axes of `...`; put `...` there too")
    return Equation(tuple(inputs), before + spread + after, quoted)


def _term(term: str, quoted: str) -> tuple[str, ...]:
    """The letters before any ellipsis, that ellipsis, and the letters after it."""
    if not (match := re.fullmatch(r"([A-Za-z]*)((?:\.\.\.)?)([A-Za-z]*)", term)):
        raise ValueError(f"{quoted} has the term {term!r}; use the letters a-z and A-Z, and at most one `...`")
    return match.groups()


def from_sublists(arguments: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    """The subscripts and operands of `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""
    if len(arguments) < 2:
        raise TypeError(f"subscripts is a {type(arguments[0]).__name__}; pass a string such as 'ij,jk->ik'")
    subscripts = ",".join(map(_from_sublist, arguments[1::2]))
    return subscripts + (f"->{_from_sublist(arguments[-1])}" if len(arguments) % 2 else ""), arguments[:-1:2]


def _from_sublist(sublist: Any) -> str:
    wanted = f"a string of subscripts first, or after each operand a list of integers below {len(LETTERS)} and `...`"
    try:
        labels = [label if label is ... else operator.index(label) for label in sublist]
    except TypeError:
        raise TypeError(f"{sublist!r:.80} is not a list of subscripts; pass {wanted}") from None
    if any(label is not ... and not 0 <= label < len(LETTERS) for label in labels):
        raise ValueError(f"the subscripts {sublist!r} are out of range; pass {wanted}")
    return "".join(["..." if label is ... else LETTERS[label] for label in labels])


def checked_axes(axes: Any) -> tuple[tuple[int, ...], ...]:
    """The axes that `tensordot` sums in `a`, and those in `b`."""
    if isinstance(axes, numbers.Integral):
        if not 0 <= (count := int(axes)) <= len(UNNAMED):
            raise ValueError(f"axes={axes!r} is out of range; pass how many axes to sum, or a list for each array")
        return tuple(range(-count, 0)), tuple(range(count))
    try:
        first, second = (tuple(map(operator.index, x if isinstance(x, Iterable) else [x])) for x in axes)
    except (TypeError, ValueError):
        raise TypeError(f"axes={axes!r} is not a count of axes, nor a pair of axes or of lists of them") from None
    return first, second


def dotted(axes: tuple[tuple[int, ...], ...], shapes: Shapes) -> Equation:
    """The Equation of `tensordot`, which broadcasts nothing."""
    (a, b), quoted = shapes, f"axes={axes}"
    fault = f"{quoted} does not suit a of shape {a} and b of shape {b}"
    for own, shape in zip(axes, shapes, strict=True):
        if not all(-len(shape) <= axis < len(shape) for axis in own) or len({x % len(shape) for x in own}) < len(own):
            raise ValueError(f"{fault}; name only axes that the arrays have, and each once")
    if (lengths := [a[axis] for axis in axes[0]]) != (others := [b[axis] for axis in axes[1]]):
        raise ValueError(f"{fault}: it pairs the lengths {lengths} with {others}, which must be equal")
    first, second = UNNAMED[: len(a)], list(UNNAMED[len(a) : len(a) + len(b)])
    for left, right in zip(*axes, strict=True):
        second[right] = first[left]
    labels = first + "".join(second)
    return Equation((first, "".join(second)), "".join([x for x in labels if labels.count(x) == 1]), quoted)
