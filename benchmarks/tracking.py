"""CRLS, PSA and Brockett beside scikit-learn's IncrementalPCA."""

from benchmarks.harness import print_table
from benchmarks.peers import batch_row, single_row

RULES = ("CRLS", "PSA", "Brockett")


def rows():
    for name, goal in zip(RULES, (500, 200, 100), strict=True):
        yield single_row(name, goal=goal)
    yield single_row("CRLS", transform=True, goal=100)
    for width in (64, 1024):
        for name in RULES:
            yield batch_row(name, width, goal=10 if name == "CRLS" else None)


if __name__ == "__main__":
    print_table(rows())
