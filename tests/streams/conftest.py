import io
from contextlib import nullcontext
from itertools import chain, cycle, islice
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from streampca.core.arrays import padded
from streampca.streams import tables


class Feed(io.RawIOBase):
    """A pipe that hands over one piece for each read."""

    def __init__(self, pieces):
        self.pieces = pieces[::-1]

    def readable(self):
        return True

    def readinto(self, buffer):
        piece = self.pieces.pop() if self.pieces else b""
        if len(piece) > len(buffer):
            self.pieces.append(piece[len(buffer) :])
        piece = piece[: len(buffer)]
        buffer[: len(piece)] = piece
        return len(piece)


def dribbled(data):
    """The first lines one by one, and then a few at a time."""
    lines, sizes = iter(data.splitlines(keepends=True)), chain([1] * 12, cycle([1, 7, 2, 19]))
    while piece := b"".join(islice(lines, next(sizes))):
        yield piece


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Reads text or bytes as a "file", a "pipe", a "slow pipe", or given pieces."""
    path = tmp_path_factory.mktemp("tables") / "table"

    def read(content, how="file", **options):
        data = content.encode() if isinstance(content, str) else content
        path.write_bytes(data)
        pieces = list(dribbled(data)) if how == "slow pipe" else [data]
        pieces = how if isinstance(how, list) else pieces
        pipe = mock.patch.object(
            tables.files, "open", return_value=io.BufferedReader(Feed(pieces)), create=True
        )
        warnings = []
        with (
            nullcontext() if how == "file" else pipe,
            tables.open_table(path, warn=warnings.append, **options) as table,
        ):
            blocks = list(table)
        rows = [padded(b.values, (len(b.values), len(table.names)), np.nan) for b in blocks]
        return SimpleNamespace(
            names=table.names,
            live=table.live,
            values=np.concatenate(rows or [np.empty((0, len(table.names)))]),
            times=[time for block in blocks for time in block.times],
            labels=[label for block in blocks for label in block.labels],
            assets=[asset for block in blocks for asset in block.assets],
            **{
                field: np.concatenate([getattr(block, field) for block in blocks])
                for field in ("instants", "gaps", "jumps", "running")
                if blocks and getattr(blocks[0], field) is not None
            },
            notes=table.notes(),
            timing=table.guesses.timing,
            units=table.guesses.units,
            skipping=list(table.skipping),
            warnings=warnings,
        )

    return read
