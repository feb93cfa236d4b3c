"""RobustPCA against PyPI's `pyrpca` and `rpca`, and the data that its tests share."""

import numpy as np
from scipy.ndimage import gaussian_filter


def low_rank(kind="clean", share=0.0, *, n=500, d=100, k=5, noise=0.05, seed=0):
    """Noisy rows of rank `k`, a `share` of them spoilt. Returns rows, true axes and true rows."""
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.normal(size=(d, k)))[0].T
    mean = rng.normal(size=d)
    truth = mean + rng.normal(size=(n, k)) * np.linspace(10, 5, k) @ axes
    errors = noise * rng.normal(size=(n, d))
    X = truth + errors
    cells, rows = rng.random((n, d)) < share, rng.random(n) < share
    if kind == "cells":
        X += cells * rng.uniform(-10, 10, (n, d))
    elif kind == "one-sided cells":
        X += cells * rng.uniform(5, 10, (n, d))
    elif kind == "missing":
        X[cells] = np.nan
    elif kind == "rows":
        X[rows] = mean + 5 * rng.normal(size=(rows.sum(), d))
    elif kind in ("another plane", "a quieter plane"):
        plane = np.linalg.qr(rng.normal(size=(d, 2)))[0].T
        spread = 30 if kind == "another plane" else 5
        X[rows] = mean + spread * rng.normal(size=(rows.sum(), 2)) @ plane + errors[rows]
    elif kind == "a tight cluster":
        X[rows] = mean + 3 * rng.normal(size=d) + errors[rows]
    return X, axes, truth


def occluded_video(n=256, shape=(120, 160), k=20, seed=0):
    """Flat frames of a changing background behind two grey squares, and that background."""
    rng = np.random.default_rng(seed)
    lights = gaussian_filter(rng.normal(size=(k, *shape)), (0, 6, 6)).reshape(k, -1)
    scene = gaussian_filter(rng.normal(size=shape), 4).ravel()
    scores = rng.normal(size=(n, k)) * np.geomspace(1500, 300, k)
    background = 128 + 25 * scene / scene.std() + scores @ np.linalg.qr(lights.T)[0].T
    frames = rng.normal(background, 2).reshape(n, *shape)
    side = shape[0] // 4
    for frame in frames:
        for top, left in rng.integers(0, np.subtract(shape, side), (2, 2)):
            frame[top : top + side, left : left + side] = rng.uniform(0, 255)
    return frames.reshape(n, -1), background
