"""Denoise one vibration channel, and find a bearing's impacts in it. The signal is simulated."""

import numpy as np
from scipy.signal import find_peaks

import streampca as sp
from streampca.streams import delay_windows, rebuild_signal

RATE, SIZE = 12_000, 64  # samples a second, and in a window
t = np.arange(2 * RATE) / RATE
hum = 2 * np.sin(2 * np.pi * 290 * t) + np.sin(2 * np.pi * 870 * t)
signal = hum + np.random.default_rng(0).normal(0, 0.3, len(t))
# In the last half second each impact rings at 3 kHz, more quietly than the hum.
impacts = np.arange(3 * RATE // 2, len(t) - 400, 400)
for start in impacts:
    signal[start : start + 60] += 1.5 * np.exp(-600 * t[:60]) * np.cos(2 * np.pi * 3000 * t[:60])

model = sp.PCA(4)  # two components a tone
for rows in delay_windows(signal[:RATE], SIZE):
    model.learn_many(rows)

denoised = rebuild_signal(model, signal, SIZE)
print(f"Distance from the hum: {np.std(signal - hum):.2f}, denoised {np.std(denoised - hum):.2f}")

spe = np.concatenate([model.spe_many(rows) for rows in delay_windows(signal, SIZE)])
limit = 1.1 * spe[: RATE - SIZE].max()  # just above all of the healthy second
peaks = find_peaks(spe, height=limit, distance=2 * SIZE)[0]
is_near = np.abs(peaks[:, None] - impacts) < SIZE
print(
    f"Found {is_near.any(axis=0).sum()} of {len(impacts)} impacts, "
    f"with {(~is_near.any(axis=1)).sum()} false alarms"
)
