"""Lowering: from a Problem and a Config to a flat list of Steps, through one pass in each file.

A pass reads only the Config's `Needs` and `Grid`, so every pass serves every kernel. `passes.lower` gives the order.
"""
