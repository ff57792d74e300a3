"""Times what a call costs the host, as programs make it, beside the library's own product.

python bench/host.py [part ...] [--json results.json]
"""

import argparse
import gc

import cupy
from common import command, harness
from common.host import first_calls, options, products, views

# In this order whichever are named, as the sizes of `products` must be new to the process.
PARTS = {"products": products, "options": options, "views": views, "first": first_calls}


def main() -> None:
    arguments = command.parse(argparse.ArgumentParser(description=__doc__.splitlines()[0]), tuple(PARTS))
    results = harness.host_run("host run", arguments.commit, cupy=cupy.__version__)
    gc.collect()
    gc.freeze()  # the garbage collector stays on, but skips the libraries' objects
    for name, part in PARTS.items():
        if name in arguments.parts:
            command.attempt(results, part.jobs(), f"host {name}", arguments.json)
    command.publish(results, arguments.json)


if __name__ == "__main__":
    main()
