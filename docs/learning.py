"""Runs the examples of learning.md, and draws what they found.

python docs/learning.py learning.png
"""

import argparse
import re
import runpy
import tempfile
from pathlib import Path
from types import SimpleNamespace

from matplotlib.figure import Figure


def examples() -> SimpleNamespace:
    """The variables of the page's program."""
    page = Path(__file__).with_suffix(".md").read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "examples.py")
        script.write_text("\n".join(re.findall(r"(?s)```python\n(.*?)```", page)), encoding="utf-8")
        return SimpleNamespace(**runpy.run_path(str(script)))


def plot(x: SimpleNamespace, path: str) -> None:
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    clusters, neighbours, process = figure.subplots(1, 3)
    clusters.scatter(*x.blobs.T, c=x.labels, s=4, cmap="tab10", vmax=9)
    clusters.scatter(*x.centres.T, c="black", marker="x")
    clusters.set_title('k-means: "argmin"')
    neighbours.tripcolor(*x.plane.T, x.votes, cmap="coolwarm", shading="gouraud")
    neighbours.scatter(*x.spiral.T, c=x.arms, s=8, cmap="coolwarm", edgecolors="white", linewidths=0.4)
    neighbours.set(title='10 nearest neighbours: "smallest"', xlim=(-10, 10), ylim=(-10, 10))
    process.scatter(x.seen, x.samples, s=5, c="grey")
    process.plot(x.new, x.fitted)
    process.set_title('Gaussian process: "sum"')
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("picture", help="where to save it")
    picture = parser.parse_args().picture
    plot(examples(), picture)
