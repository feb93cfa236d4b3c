"""One table, from one run, for every model."""

import argparse
from importlib import import_module

from benchmarks.harness import print_table

AREAS = (
    "machine",
    "tracking",
    "pca",
    "real_sizes",
    "sparse",
    "discriminants",
    "factors",
    "monitor",
    "plant",
    "tables",
    "robust",
    "camera",
    "video",
    "denoising",
    "gpca",
    "embedding",
    "adapters",
    "scorecard",
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("areas", nargs="*", help=f"any of {', '.join(AREAS)}; all by default")
    parser.add_argument("--default-threads", action="store_true", help="do not hold BLAS to one")
    arguments = parser.parse_args()
    areas = arguments.areas or AREAS
    if modules := [import_module(f"benchmarks.{area}") for area in areas if area != "scorecard"]:
        rows = (row for module in modules for row in module.rows())
        print_table(rows, blas_threads=None if arguments.default_threads else 1)
    if "scorecard" in areas:
        import_module("benchmarks.scorecard").print_scorecard()
