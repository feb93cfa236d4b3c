import pytest

import streampca as sp


@pytest.fixture(params=sp.MODELS)
def name(request):
    """Every exported model's name."""
    return request.param


@pytest.fixture(params=[name for name in sp.MODELS if name != "Monitor"])
def transformer(request):
    """The same, less the monitor, which scores rows and has no solution to go stale."""
    return request.param


@pytest.fixture(params=["PCA", "CRLS", "PSA", "Brockett"])
def pca(request):
    """The class of each model that estimates the principal components of the whole stream."""
    return getattr(sp, request.param)
