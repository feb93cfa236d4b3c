"""Classify embeddings as they arrive, while new classes keep appearing.

python examples/embeddings.py [FILE.npz] takes embeddings `X` and labels `y`, such as a sentence
encoder's. Without a file, the embeddings are random features of scikit-learn's digits.
"""

import sys

import numpy as np
from sklearn.datasets import load_digits

import streampca as sp


def embedded_digits():
    images, labels = load_digits(return_X_y=True)
    directions = np.random.default_rng(0).normal(size=(64, 128))
    return np.maximum((images - images.mean()) @ directions, 0), labels


def main():
    if len(sys.argv) > 1:
        file = np.load(sys.argv[1])
        X, y = file["X"], file["y"]
    else:
        X, y = embedded_digits()
    # Each class first appears at its own time, and goes on coming from then on.
    rng, codes = np.random.default_rng(0), np.unique(y, return_inverse=True)[1]
    order = rng.uniform(0.7 * codes / codes.max(), 1).argsort()
    print(f"{len(y):,} embeddings of {X.shape[1]} numbers, each predicted and then learned")
    for model in sp.LDA(), sp.RDA():
        n_right = 0
        for t, (x, label) in enumerate(zip(X[order], y[order], strict=True)):
            n_right += t > 0 and model.predict_one(x) == label
            model.learn_one(x, label)
        print(f"  {model!r}  {n_right / len(y):.1%} right, among {len(model.classes_)} classes")


if __name__ == "__main__":
    main()
