"""river's own conformance checks, with none skipped."""

import random

import pytest
from river import checks, datasets

from streampca.adapters import river as sp


class ShortApproval(datasets.TrumpApproval):
    """Each of its targets is a class to a supervised step, which makes a long stream slow."""

    def take(self, k):
        return super().take(min(k // 3, 300))


@pytest.mark.filterwarnings("ignore:Heywood")
@pytest.mark.parametrize("name", sp.__all__)
def test_check_estimator(name, monkeypatch):
    # The detectors' checks would download CreditCard. Shuttle ships with river.
    monkeypatch.setattr(datasets, "CreditCard", datasets.Shuttle)
    monkeypatch.setattr(datasets, "TrumpApproval", ShortApproval)
    monkeypatch.setattr(random, "shuffle", random.Random(0).shuffle)
    monkeypatch.setattr(random, "choice", random.Random(0).choice)
    adapter = getattr(sp, name)
    model = adapter(**next(adapter._unit_test_params()))
    if getattr(model, "window", None):  # quicker, and rows then leave the window too
        model = model.clone({"window": 40, "max_stale": 0.5})
    assert not model._unit_test_skips()
    checks.check_estimator(model)
