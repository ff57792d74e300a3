"""Makes tables and a plot from a benchmark's JSON. Needs no GPU.

python bench/report.py results.json [--into docs/performance.md]
"""

import argparse
from pathlib import Path

from common.command import show

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("json", type=Path)
    parser.add_argument("--into", type=Path, help="a Markdown page whose marked tables to rewrite")
    arguments = parser.parse_args()
    show(arguments.json, arguments.into)
