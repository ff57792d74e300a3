"""The instruction set: each module in `ptx/`, as a namespace of typed device functions."""

from .linker import link

barriers = link("barriers")
clusters = link("clusters")
conversions = link("conversions")
stmatrix = link("stmatrix")
tma = link("tma")
wgmma = link("wgmma")
