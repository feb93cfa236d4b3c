"""The accuracy measures and data that benchmarks and tests share."""

import os
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import subspace_angles

PCA_FAMILY = ("PCA", "CRLS", "PSA", "Brockett")


def reference_path(name):
    """Where a reference data set would be. It is not part of the project and may be absent."""
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    return Path(os.environ.get("STREAMPCA_DATA", default)) / name


def sine(axes, true_axes):
    """The sine of the largest principal angle between two subspaces, given as rows."""
    if np.linalg.matrix_rank(axes) < min(len(axes), len(true_axes)):
        return 1.0
    return float(np.sin(subspace_angles(np.asarray(axes, float).T, true_axes.T).max()))


def gaps(components, X):
    """At each m: our squared reconstruction error over exact batch PCA's, in dB."""
    covariance = np.cov(X, rowvar=False)
    components = np.asarray(components, float)
    ours = np.einsum("ji,ji->j", components @ covariance, components)
    exact = np.linalg.eigvalsh(covariance)[::-1][: len(components)]
    total = np.trace(covariance)
    return 10 * np.log10((total - ours.cumsum()) / (total - exact.cumsum()))


def photograph_windows(name, size=8, stride=None):
    """The grey windows of a photograph in `skimage.data`, in raster order."""
    from skimage import color, data

    image = getattr(data, name)()
    image = color.rgb2gray(image) * 255 if image.ndim == 3 else image.astype(float)
    stride = stride or size
    windows = sliding_window_view(image, (size, size))[::stride, ::stride]
    return np.ascontiguousarray(windows.reshape(-1, size * size))


def five_folds(make_model, X, y):
    """Pooled 1-nearest-neighbour accuracy on a model's outputs; row i is tested in fold i % 5."""
    from scipy.spatial.distance import cdist

    y, n_right = np.asarray(y), 0
    for fold in range(5):
        test = np.arange(len(X)) % 5 == fold
        model = make_model()
        model.learn_many(X[~test], y[~test])
        outputs = model.transform_many(X).reshape(len(X), -1)
        nearest = cdist(outputs[test], outputs[~test]).argmin(axis=1)
        n_right += (y[~test][nearest] == y[test]).sum()
    return n_right / len(X)


def spiked(n_rows, width, spreads, noise, seed=0):
    """Rows with the given standard deviations along random axes, plus noise; and those axes."""
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.normal(size=(width, len(spreads))))[0].T
    scores = rng.normal(size=(n_rows, len(spreads))) * spreads
    return scores @ axes + noise * rng.normal(size=(n_rows, width)) + rng.normal(size=width), axes
