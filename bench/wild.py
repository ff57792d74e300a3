"""Prints 120 shapes, in the form of workloads.csv, drawn as programs bring them and not as benchmarks do.

python bench/wild.py SEED
"""

import argparse
import math
from collections.abc import Callable, Iterator
from random import Random

Shape = tuple[int, int, int, int, str]  # batch, M, N, K and layout
Draw = Callable[[Random, int], Shape]  # takes the shape's place in its suite


def size(rng: Random, low: float, high: float, multiple: int = 1) -> int:
    return max(multiple, round(math.exp(rng.uniform(math.log(low), math.log(high))) / multiple) * multiple)


def general(low: int, high: int, multiples: list[int], most: int = 2**37) -> Draw:
    def draw(rng: Random, _: int) -> Shape:
        while True:
            multiple = rng.choice(multiples)
            m, n, k = size(rng, low, high), size(rng, low, high, multiple), size(rng, low, high, multiple)
            if 2**21 <= m * n * k <= most:
                return 1, m, n, k, rng.choice(["NN", "NN", "NT", "NT", "TN", "TT"])

    return draw


def skinny(rng: Random, turn: int) -> Shape:
    long, short, side = size(rng, 1e5, 2e6), size(rng, 2, 100), size(rng, 1000, 16000)
    return [
        (1, side, 1, size(rng, 1000, 16000), "NN"),  # a matrix times a vector
        (1, 1, side, size(rng, 1000, 16000), "NN"),  # a vector times a matrix
        (1, long, size(rng, 2, 100), short, "NN"),  # tall, times small
        (1, short, size(rng, 2, 100), long, "TN"),  # tall, transposed, times tall
        (1, side, size(rng, 2, 64), size(rng, 1000, 16000), "NN"),  # a few vectors
        (1, side, size(rng, 1000, 16000), size(rng, 1, 64), "NT"),  # an update of low rank
    ][turn % 6]


def stack(rng: Random, _: int) -> Shape:
    m, n, k = [size(rng, 2, 128)] * 3 if rng.random() < 0.6 else [size(rng, 2, 128) for _ in range(3)]
    return max(8, size(rng, 4e6, 4e7) // (m * n + m * k + n * k)), m, n, k, rng.choice(["NN", "NN", "NT"])


STACK_TYPES = ["float32", "float32", "float16", "complex64", "float32", "float64", "bfloat16", "complex128"]
SUITES: dict[str, tuple[int, list[str], Draw]] = {
    "wild-16": (32, ["bfloat16", "float16"], general(16, 16384, [8, 8, 64, 1])),
    "wild-fp32": (22, ["float32"], general(16, 8192, [1, 4, 64])),
    "wild-fp64": (16, ["float64"], general(16, 8192, [1, 4, 64], 2**35)),
    "wild-complex": (10, ["complex64", "complex128"], general(16, 4096, [1, 4, 64], 2**33)),
    "wild-skinny": (24, ["float32"] * 6 + ["float64"] * 6 + ["float32"] * 6 + ["float16"] * 6, skinny),
    "wild-stacks": (16, STACK_TYPES, stack),
}


def rows(seed: int) -> Iterator[tuple[str, str, str, str, int, int, int, int]]:
    rng = Random(seed)
    for suite, (count, dtypes, draw) in SUITES.items():
        for turn in range(count):
            batch, m, n, k, layout = draw(rng, turn)
            yield suite, "drawn", dtypes[turn % len(dtypes)], layout, batch, m, n, k


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("seed", type=int)
    seed = parser.parse_args().seed
    print("suite,name,dtype,layout,batch,m,n,k")
    for row in rows(seed):
        print(*row, sep=",")
