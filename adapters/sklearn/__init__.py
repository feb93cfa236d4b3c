"""The models as scikit-learn estimators, and drop-ins for two of its own."""

from typing import Any, Self

import numpy as np
from scipy.special import log_softmax, softmax

import streampca
from streampca.adapters.base import adapted, load_adapter
from streampca.core.arrays import Floats, Ints
from streampca.core.errors import needs
from streampca.core.storage import FilePath
from streampca.windowed.embedding.base import LABELLED_GRAPHS

with needs("scikit-learn", "streampca.adapters.sklearn"):
    from sklearn.base import ClusterMixin, MultiOutputMixin, RegressorMixin
    from sklearn.utils.validation import check_array, check_is_fitted

    from streampca.adapters.sklearn import kinds
    from streampca.adapters.sklearn.drop_ins import IncrementalPCA, TruncatedSVD

__all__ = ["IncrementalPCA", "TruncatedSVD"]
__all__ += [name for name in streampca.MODELS if name != "Monitor"]

_NEVER = 1e-300  # a probability whose logarithm is still finite


def load(path: FilePath) -> Any:
    """The scikit-learn adapter that `save` wrote to `path`, ready to go on learning."""
    return load_adapter("sklearn", path)


class LDA(kinds.Classifier, core=streampca.LDA):
    """Has the attributes of scikit-learn's `LinearDiscriminantAnalysis` too.

    With `half_life="auto"`, they are those of the horizon that never forgets.

    Other Parameters:
        priors: The classes' probabilities, in the order of `classes_`, for predictions. None is
            their shares of the rows.
    """

    priors: Any = None

    def decision_function(self, X: Any) -> Floats:
        """Each class's score, `X @ coef_.T + intercept_`. For two classes, the second's lead."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each row."""
        if self.priors is None:
            return super().predict(X)
        return self.classes_[self._scores(X).argmax(axis=1)]

    def predict_proba(self, X: Any) -> Floats:
        """Each class's probability for each row, in the order of `classes_`."""
        if self.priors is None:
            return super().predict_proba(X)
        return softmax(self._scores(X), axis=1).astype(self.model_.dtype)

    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithms of `predict_proba`, without its underflow."""
        return log_softmax(self._scores(X), axis=1)

    @property
    def priors_(self) -> Floats:
        """`priors`, scaled to add up to 1; or each class's share of the rows."""
        if self.priors is None:
            return self._for_each_class(self._rule().priors[None], 0)[0]
        priors, n_classes = np.asarray(self.priors, float), len(self.classes_)
        if priors.shape != (n_classes,) or not (priors.min() >= 0 and 0 < priors.sum() < np.inf):
            raise ValueError(
                f"priors must be a probability for each of the {n_classes} classes, not "
                f"{self.priors!r:.60}; partial_fit takes `classes` for those yet to come"
            )
        return priors / priors.sum()

    @property
    def means_(self) -> Floats:
        """(n_classes, n_features): each class's mean. NaN for one that is yet to come."""
        rule = self._rule()
        return self._for_each_class((rule.mean + rule.offsets * rule.scale).T, np.nan).T

    @property
    def coef_(self) -> Floats:
        """(n_classes, n_features), or a single row for two classes."""
        rule = self._rule()
        return _lead_if_two(self._for_each_class((rule.weights / rule.scale).T, 0).T)

    @property
    def intercept_(self) -> Floats:
        """(n_classes,), or a single number for two classes."""
        rule = self._rule()
        biases = rule.biases - rule.weights @ (rule.mean / rule.scale)
        return _lead_if_two(self._under_priors(biases[None])[0])

    def _learn(self, X: Any, y: Any, **how: Any) -> Self:
        super()._learn(X, y, **how)
        if how["afresh"] and self.priors is not None:
            _ = self.priors_  # refuses priors that do not fit
        return self

    def _rule(self) -> Any:
        check_is_fitted(self)
        self.model_.refresh()
        return self.model_._current().rule

    def _scores(self, X: Any) -> Floats:
        rows, rule = self._checked(X), self._rule()
        if self.model_.half_life == "auto":  # a blend of horizons is not linear
            return self._under_priors(np.log(self.model_.predict_proba_many(rows) + _NEVER))
        return self._under_priors(self.model_._read_many(lambda _, part: rule.scores(part), rows))

    def _under_priors(self, scores: Floats) -> Floats:
        """Scores under the classes' shares become those under `priors`, for all of `classes_`."""
        if self.priors is not None:
            shares = self._rule().priors
            wanted = self.priors_[np.searchsorted(self.classes_, self.model_.classes_)]
            scores = scores + np.where(shares > 0, np.log((wanted + _NEVER) / (shares + _NEVER)), 0)
        return self._for_each_class(scores, -np.inf)


def _lead_if_two(by_class: Floats) -> Floats:
    return by_class[1:] - by_class[:1] if len(by_class) == 2 else by_class


class PLS(MultiOutputMixin, RegressorMixin, kinds.Weighted, core=streampca.PLS):
    """A regressor, whose transform gives the components. NaN in `y` is a missing target."""

    def predict(self, X: Any) -> Floats:
        """The targets of each row, in the shape that `y` had."""
        return self._read("predict", X)

    def _learn(self, X: Any, y: Any, **how: Any) -> Self:
        if how["afresh"] and np.isnan(y).all():
            raise ValueError("every target in y is NaN; only partial_fit takes such rows alone")
        return super()._learn(X, y, **how)

    def _as_labels(self, y: Any) -> Any:
        if type(y) is np.ndarray and y.dtype.kind == "f" and y.size:
            return y
        y = y.astype(float).filled(np.nan) if np.ma.is_masked(y) else y
        return check_array(y, ensure_2d=False, ensure_all_finite="allow-nan", input_name="y")


class RobustPCA(kinds.Decomposing, kinds.Windowed, core=streampca.RobustPCA):
    def fit(self, X: Any, y: Any = None, weights: Any = None) -> Self:
        """Learn `X` afresh. `weights` has a number for each cell, or one column."""
        return self._learn(X, None, afresh=True, weights=weights)

    def partial_fit(self, X: Any, y: Any = None, weights: Any = None) -> Self:
        """Learn more rows, with `weights` as in `fit`."""
        return self._learn(X, None, afresh=False, weights=weights)


class GPCA(ClusterMixin, kinds.Windowed, core=streampca.GPCA):
    """A clusterer, whose transform gives the distance to each subspace.

    Attributes:
        labels_: The subspace of each row in the last call to `fit` or `partial_fit`.

    Other Parameters:
        n_clusters: scikit-learn's name for `n_subspaces`, which it overrides.
    """

    n_clusters: int | None = None

    def predict(self, X: Any) -> Ints:
        """The label of each row's subspace, or -1 if there is none."""
        return self._read("predict", X)

    def _new_model(self, n_rows: int = 0, **overrides: Any) -> Any:
        if self.n_clusters is not None:
            overrides["n_subspaces"] = self.n_clusters
        return super()._new_model(n_rows, **overrides)

    def _learn(self, X: Any, y: Any, **how: Any) -> Self:
        self.labels_ = super()._learn(X, y, **how).predict(X)
        return self


class GraphEmbedding(kinds.Windowed, core=streampca.GraphEmbedding):
    @property
    def _needs_labels(self) -> bool:
        return self.graph in LABELLED_GRAPHS

    def _checked_labels(self, y: Any) -> Any:
        return y if callable(self.graph) else super()._checked_labels(y)


PCA = adapted(streampca.PCA, kinds.Weighted)
CRLS = adapted(streampca.CRLS, kinds.Transformer)
PSA = adapted(streampca.PSA, kinds.Transformer)
Brockett = adapted(streampca.Brockett, kinds.Transformer)
FactorAnalysis = adapted(streampca.FactorAnalysis, kinds.Weighted)
RDA = adapted(streampca.RDA, kinds.Classifier)
DCA = adapted(streampca.DCA, kinds.Classifier)
RidgeDCA = adapted(streampca.RidgeDCA, kinds.Weighted)
RobustTracker = adapted(streampca.RobustTracker, kinds.Decomposing)
Isomap = adapted(streampca.Isomap, kinds.Windowed)
LLE = adapted(streampca.LLE, kinds.Windowed)
LaplacianEigenmap = adapted(streampca.LaplacianEigenmap, kinds.Windowed)
LPP = adapted(streampca.LPP, kinds.Windowed)
MFA = adapted(streampca.MFA, kinds.Windowed)
KernelPCA = adapted(streampca.KernelPCA, kinds.Windowed)
KDA = adapted(streampca.KDA, kinds.Windowed)
KernelMFA = adapted(streampca.KernelMFA, kinds.Windowed)
CSA = adapted(streampca.CSA, kinds.Windowed)
DATER = adapted(streampca.DATER, kinds.Windowed)
TensorMFA = adapted(streampca.TensorMFA, kinds.Windowed)
