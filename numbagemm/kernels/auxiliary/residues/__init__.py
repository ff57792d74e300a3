"""The kernels around the int8 products that make a float64 one (Ozaki scheme II). docs/float64.md has the scheme.

`moduli.py` has its constants. In the order of a call, `norms.py` measures the rows of an operand, `planes.py` scales
them and takes residues, `guard.py` finds the tiles that are not proved accurate, and `reconstruction.py` makes the
others.
"""
