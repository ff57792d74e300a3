"""Whole programs for bench/programs.py. `clock` is the method, and the other modules are the programs."""
