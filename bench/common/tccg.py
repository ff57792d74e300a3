"""The 48 contractions of TCCG's benchmark v0.1, and its rule for their sizes.

They are from Paul Springer and Paolo Bientinesi, "Design of a high-performance GEMM-like Tensor-Tensor Multiplication"
(arXiv:1607.00145), and github.com/HPAC/tccg. Each is written as there: result-a-b, with the contiguous axis first.
"""

import math
from typing import NamedTuple

LARGEST_BYTES = 200 * 2**20  # of the tensor with the most axes, before its sizes are rounded
CONTIGUOUS_MULTIPLE, MULTIPLE = 24, 4  # of an axis that is contiguous in some tensor, and of any other
FIXED = {"InTensLi": {"j": 24}}
SUITES = {
    "InTensLi": """
        abj-bka-kj ajb-kba-jk abjc-cbka-kj ajbc-ckba-jk abjc-kbac-jk abjcd-dkbac-jk adbjc-cbdka-kj ajbdc-ckbad-jk""",
    "AO to MO": "aqrs-pa-pqrs abrs-qb-aqrs abcs-rc-abrs",
    "CCSD": """
        ij-ik-kj ij-ikl-ljk ij-kil-lkj ijk-ikl-lj ijk-il-jlk ijk-ilk-jl ijk-ilk-lj ijk-ilmk-mjl ijkl-imjn-lnkm
        ijkl-imjn-nlmk ijkl-imkn-jnlm ijkl-imkn-njml ijkl-imln-jnkm ijkl-imln-njmk ijkl-imnj-nlkm ijkl-imnk-njml
        ijkl-minj-nlmk ijkl-mink-jnlm ijkl-minl-njmk""",
    "CCSD(T)": """
        abcijk-ijma-mkbc abcijk-ijmb-mkac abcijk-ijmc-mkab abcijk-ikma-mjbc abcijk-ikmb-mjac abcijk-ikmc-mjab
        abcijk-jkma-mibc abcijk-jkmb-miac abcijk-jkmc-miab abcijk-eiab-jkec abcijk-eiac-jkeb abcijk-eibc-jkea
        abcijk-ejab-ikec abcijk-ejac-ikeb abcijk-ejbc-ikea abcijk-ekab-ijec abcijk-ekac-ijeb abcijk-ekbc-ijea""",
}


class Contraction(NamedTuple):
    suite: str
    name: str
    dtype: str

    @property
    def terms(self) -> list[str]:
        """Of the result, `a` and `b`, as row-major arrays with TCCG's layout."""
        return [term[::-1] for term in self.name.split("-")]

    @property
    def subscripts(self) -> str:
        return "{1},{2}->{0}".format(*self.terms)

    @property
    def extents(self) -> dict[str, int]:
        itemsize = {"float32": 4, "float64": 8}[self.dtype]
        even = (LARGEST_BYTES / itemsize) ** (1 / max(map(len, self.terms)))
        below, above = (_multiple(x, MULTIPLE) for x in (even, even + MULTIPLE - 1))
        extents = dict.fromkeys("".join(self.terms), above if above - even < even - below else below)
        extents |= {term[-1]: _multiple(even + CONTIGUOUS_MULTIPLE - 1, CONTIGUOUS_MULTIPLE) for term in self.terms}
        return extents | FIXED.get(self.suite, {})

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [tuple(self.extents[label] for label in term) for term in self.terms]

    @property
    def flop(self) -> int:
        return 2 * math.prod(self.extents.values())


def _multiple(size: float, unit: int) -> int:
    return int(size / unit) * unit


def contractions(dtype: str) -> list[Contraction]:
    return [Contraction(suite, name, dtype) for suite, names in SUITES.items() for name in names.split()]
