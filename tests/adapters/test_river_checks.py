"""river's own conformance checks, with none skipped."""

import random

import pytest
from river import checks, datasets

from streampca.adapters import river as sp


def shortened(dataset):
    """The checks take 200 or 1,000 samples, and ten times as many to watch the memory."""

    class Shorter(dataset):
        def take(self, k):
            return super().take(k // 3 if k <= 1000 else k // 7)

    return Shorter


@pytest.mark.filterwarnings("ignore:Heywood")
@pytest.mark.parametrize("name", sp.__all__)
def test_check_estimator(name, monkeypatch):
    # The detectors' checks would download CreditCard. Shuttle ships with river.
    shuttle = datasets.Shuttle if name == "Monitor" else shortened(datasets.Shuttle)
    monkeypatch.setattr(datasets, "CreditCard", shuttle)
    for dataset in datasets.TrumpApproval, datasets.Phishing, datasets.ImageSegments:
        monkeypatch.setattr(datasets, dataset.__name__, shortened(dataset))
    monkeypatch.setattr(random, "shuffle", random.Random(0).shuffle)
    monkeypatch.setattr(random, "choice", random.Random(0).choice)
    adapter = getattr(sp, name)
    model = adapter(**next(adapter._unit_test_params()))
    if getattr(model, "window", None):  # quicker, and rows then leave the window too
        model = model.clone({"window": 40, "max_stale": 0.5})
    assert not model._unit_test_skips()
    checks.check_estimator(model)
