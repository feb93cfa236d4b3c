"""Let a grid search choose a projection for digits, then swap in the drop-in IncrementalPCA."""

import numpy as np
from sklearn import decomposition
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline

from streampca.adapters import sklearn as sp


def search(X, y):
    pipeline = Pipeline([("project", sp.PCA()), ("classify", KNeighborsClassifier())])
    grid = {"project": [sp.PCA(), sp.LDA(), sp.LPP()], "project__n_components": [3, 9]}
    results = GridSearchCV(pipeline, grid, cv=3).fit(X, y).cv_results_
    print("Accuracy of nearest neighbours on the outputs")
    for choice, score in zip(results["params"], results["mean_test_score"], strict=True):
        name = type(choice["project"]).__name__
        print(f"  {name}({choice['project__n_components']}) {score:.1%}")


def swap(X):
    exact = decomposition.PCA(10, svd_solver="full").fit(X).components_
    print("Largest difference from batch PCA's components, after 36 calls to partial_fit")
    for library, name in (decomposition, "scikit-learn"), (sp, "streampca"):
        model = library.IncrementalPCA(10)
        for batch in np.array_split(X, 36):
            model.partial_fit(batch)
        print(f"  {name:<12} {abs(model.components_ - exact).max():.1g}")


if __name__ == "__main__":
    X, y = load_digits(return_X_y=True)
    search(X, y)
    swap(X)
