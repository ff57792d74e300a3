"""The instruction set: each module in `ptx/`, as a namespace of typed device functions."""

from .linker import link

barriers = link("barriers")
clusters = link("clusters")
conversions = link("conversions")
cp_async = link("cp_async")
dmma = link("dmma")
ldmatrix = link("ldmatrix")
mma = link("mma")
moves = link("moves")
stmatrix = link("stmatrix")
tma = link("tma")
traps = link("traps")
wgmma = link("wgmma")
