"""The tracking rules in plain numpy, one row at a time, straight from their equations."""

import numpy as np


def cascade(rows, W, s, decay):
    W, s = W.copy(), s.copy()
    for n, x in enumerate(rows, start=1):
        e, s = x.copy(), decay * n / (n + 1) * s
        for j in range(len(W)):
            y = W[j] @ e
            s[j] += y**2
            if s[j] < 1e-4 * (e @ e):
                W[j], s[j] = e / np.linalg.norm(e), e @ e
                break
            g = y / max(s[j], e @ e)
            r = e - y * W[j]
            W[j] += g * r
            e = r * (1 - y * g)
    return W, s


def subspace(rows, W, R, decay):
    for n, x in enumerate(rows, start=1):
        y = W @ x
        R = decay * n / (n + 1) * R + np.outer(y, y)
        stepped = W + np.outer(np.linalg.solve(R, y), x - y @ W)
        left, _, right = np.linalg.svd(stepped, full_matrices=False)
        W = left @ right  # the nearest orthonormal rows
    return W, R


def turn_pairs(outputs, decay):
    k = outputs.shape[1]
    G, s = np.eye(k), np.zeros(k)
    for n, output in enumerate(outputs, start=1):
        y = G @ output
        s = decay * n / (n + 1) * s + y**2
        for i, j in zip(*np.triu_indices(k, 1), strict=True):
            a = np.clip(y[i] * y[j] / max(s[i] - s[j], 0.1 * (s[i] + s[j])), -0.3, 0.3)
            angle = 2 * np.arctan(a / 2)
            turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
            G[[i, j]] = turn @ G[[i, j]]
    return G, s
