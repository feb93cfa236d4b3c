import math

import pytest

from streampca.cli import progress


@pytest.fixture(autouse=True)
def no_progress_lines(monkeypatch):
    """They come by the clock, so a first compilation would otherwise bring one."""
    monkeypatch.setattr(progress, "_LOG_EVERY_SECONDS", math.inf)
