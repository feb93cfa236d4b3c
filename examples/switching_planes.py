"""Follow a stream that switches between planes, which come, go and come back."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import streampca as sp

NORMALS = {"A": [0, 0, 1], "B": [0.05, 1, -0.6], "C": [0.1, 1, 0.6]}
PHASES = ("A", "AB", "ABC", "BC", "C", "AC")  # the planes that rows are drawn from
PHASE_ROWS = 600

rng = np.random.default_rng(0)
names = np.concatenate([rng.choice(list(phase), PHASE_ROWS) for phase in PHASES])
normals = np.array([NORMALS[name] for name in names])
normals /= np.linalg.norm(normals, axis=1, keepdims=True)
stream = rng.uniform(-1, 1, normals.shape)
stream -= (stream * normals).sum(axis=1, keepdims=True) * normals
stream += 0.01 * rng.normal(size=stream.shape)

model = sp.GPCA(window=300)
labels, counts, distances = [], [], []
for n_seen, row in enumerate(stream, 1):
    model.learn_one(row)
    labels.append(model.predict_one(row))
    distances.append(model.transform_one(row).min())
    counts.append(model.n_subspaces_)
    if n_seen % PHASE_ROWS == 0:
        phase = PHASES[n_seen // PHASE_ROWS - 1]
        print(f"row {n_seen}: drawn from {phase:3}, labels in use {model.subspace_labels_}")

colours = np.array([f"C{label}" if label >= 0 else "grey" for label in labels])
figure = plt.figure(figsize=(10, 4.6), layout="constrained")
grid = figure.add_gridspec(3, 2, width_ratios=(1, 1.7))

axes = figure.add_subplot(grid[:, 0], projection="3d")
shown = slice(2 * PHASE_ROWS + 100, 3 * PHASE_ROWS)
axes.scatter(*stream[shown].T, c=colours[shown], s=6)
axes.view_init(elev=6, azim=0)
axes.set(title="Three planes, coloured by label", xticks=[], yticks=[], zticks=[])

time = np.arange(len(stream))
axes = figure.add_subplot(grid[0, 1])
heights = np.searchsorted(list(NORMALS), names) + rng.uniform(-0.3, 0.3, len(names))
axes.scatter(time, heights, c=colours, s=2)
axes.set(title="Each row's true plane, coloured by label", xticklabels=[])
axes.set_yticks(range(len(NORMALS)), list(NORMALS))

axes = figure.add_subplot(grid[1, 1])
axes.plot(time, np.repeat([len(phase) for phase in PHASES], PHASE_ROWS), "k:", label="true")
axes.plot(time, counts, "k", label="found")
axes.set(title="Number of planes", yticks=range(4), xticklabels=[])
axes.legend(loc="lower center", ncols=2, frameon=False)

axes = figure.add_subplot(grid[2, 1])
axes.scatter(time, distances, c=colours, s=2)
axes.set(title="Distance to the nearest plane", xlabel="Row")

Path("output").mkdir(exist_ok=True)
figure.savefig("output/switching_planes.png", dpi=80)
print("Wrote output/switching_planes.png")
