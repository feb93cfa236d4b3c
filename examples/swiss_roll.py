"""Watch Isomap unroll a swiss roll as its points arrive, one at a time."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import streampca as sp

SNAPSHOTS = (100, 250, 500, 1000, 3000)

rng = np.random.default_rng(0)
angle = rng.uniform(1.5 * np.pi, 4.5 * np.pi, SNAPSHOTS[-1])
height = rng.uniform(0, 20, len(angle))
roll = np.column_stack([angle * np.cos(angle), angle * np.sin(angle), height])

figure = plt.figure(figsize=(10, 5.4), layout="constrained")
axes = figure.add_subplot(2, 3, 1, projection="3d")
axes.scatter(*roll.T, c=angle, s=3)
axes.view_init(elev=75, azim=-70)
axes.set(title="The stream", xticks=[], yticks=[], zticks=[])

model = sp.Isomap(2, n_neighbors=8, window=1000)
for n_seen, point in enumerate(roll, 1):
    model.learn_one(point)
    position = model.transform_one(point)  # what a learner downstream would get
    if n_seen in SNAPSHOTS:
        latest = slice(max(0, n_seen - model.window), n_seen)
        flat = model.transform_many(roll[latest])
        axes = figure.add_subplot(2, 3, 2 + SNAPSHOTS.index(n_seen))
        axes.scatter(*flat.T, c=angle[latest], s=6)
        axes.scatter(*position, color="red", marker="x")
        axes.set(title=f"After {n_seen:,} points", xlim=(-60, 60), ylim=(-45, 45), aspect="equal")
        agreement = abs(np.corrcoef(flat[:, 0], angle[latest] ** 2)[0, 1])  # length grows as angle²
        print(f"{n_seen:5} points: the first output follows the roll with r = {agreement:.3f}")

Path("output").mkdir(exist_ok=True)
figure.savefig("output/swiss_roll.png", dpi=80)
print("Wrote output/swiss_roll.png; the red cross is the newest point.")
