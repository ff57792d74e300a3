"""The instruction set: each module in `ptx/`, as a namespace of typed device functions."""

from .linker import link

barriers = link("barriers")
clusters = link("clusters")
conversions = link("conversions")
cp_async = link("cp_async")
dmma = link("dmma")
fp8 = link("fp8")
ldmatrix = link("ldmatrix")
mma = link("mma")
mma_bytes = link("mma_bytes")
modular = link("modular")
moves = link("moves")
special = link("special")
stmatrix = link("stmatrix")
tcgen05 = link("tcgen05")
tma = link("tma")
traps = link("traps")
wgmma = link("wgmma")
