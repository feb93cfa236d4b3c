"""`denoise` against OpenCV's non-local means, on scikit-image's photographs with white noise.

`python -m benchmarks.denoising` prints the table of docs/images.md.
"""

from functools import partial

import cv2
import numpy as np
from skimage import color, data, metrics, util
from threadpoolctl import threadpool_limits

from benchmarks.harness import Row, best_times
from streampca.vision import denoise

GREY = "camera", "brick", "grass", "gravel", "coins", "moon"
COLOUR = "astronaut", "chelsea", "coffee", "rocket"
STRENGTHS = np.geomspace(0.5, 1.7, 13)  # OpenCV's h, in sigmas


def noisy(clean, sigma):
    return np.random.default_rng(0).normal(clean, sigma).round().clip(0, 255).astype("uint8")


def non_local_means(picture, h):
    """On colour, the plain function is faster than the one named for colour."""
    cv2.setNumThreads(1)
    return cv2.fastNlMeansDenoising(picture, None, float(h))


def peers_best(clean, picture, sigma):
    """Its PSNR has one peak in h, so it is climbed from the middle."""
    scores, at = {}, len(STRENGTHS) // 2
    while new := {max(at - 1, 0), at, min(at + 1, len(STRENGTHS) - 1)} - scores.keys():
        scores |= {i: psnr(clean, non_local_means(picture, STRENGTHS[i] * sigma)) for i in new}
        at = max(scores, key=scores.get)
    return scores[at]


def psnr(clean, picture):
    return metrics.peak_signal_noise_ratio(clean, picture)


def print_accuracy():
    colour = {name: getattr(data, name)() for name in COLOUR}
    grey = {name: getattr(data, name)() for name in GREY}
    grey |= {name: util.img_as_ubyte(color.rgb2gray(each)) for name, each in colour.items()}
    print("| Photographs | Sigma | PSNR | OpenCV | Mean gain | Least gain |")
    print(f"|---|{'--:|' * 5}")
    for kind, pictures in (("grey", grey), ("colour", colour)):
        for sigma in (10, 25, 50):
            pairs = [(clean, noisy(clean, sigma)) for clean in pictures.values()]
            ours = np.array([psnr(clean, denoise(each)) for clean, each in pairs])
            theirs = np.array([peers_best(*pair, sigma) for pair in pairs])
            figures = ours.mean(), theirs.mean(), (ours - theirs).mean(), (ours - theirs).min()
            worst = list(pictures)[np.argmin(ours - theirs)]
            cells = " | ".join(f"{figure:.2f}" for figure in figures)
            print(f"| {len(pairs)} {kind} | {sigma} | {cells} ({worst}) |", flush=True)


def rows():
    for kind, clean in (("grey", data.camera()), ("colour", data.astronaut())):
        picture = noisy(clean, 25)
        ours, theirs = best_times(partial(denoise, picture), partial(non_local_means, picture, 25))
        yield Row(f"`denoise`, 512 x 512 {kind}", ours, "OpenCV's non-local means", theirs)


if __name__ == "__main__":
    with threadpool_limits(1):
        print_accuracy()
