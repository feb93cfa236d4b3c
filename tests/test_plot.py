import numpy as np
import pytest
from matplotlib import pyplot
from sklearn.datasets import load_digits, load_wine

import streampca as sp
from streampca import plot

WINE = load_wine()
DIGITS = load_digits()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def fitted(model, X):
    model.learn_many(X)
    return model


def test_every_plot_draws_on_the_axes_it_is_given_even_after_one_row():
    model = fitted(sp.PCA(2), DIGITS.data[:1, :9])
    figure, axes = pyplot.subplots(4)
    assert plot.scree(model, axes[0]) is axes[0]
    assert plot.component_images(model, ax=axes[1]) is axes[1]
    assert plot.scores(model, DIGITS.data[:5, :9], ax=axes[2]) is axes[2]
    assert plot.loadings(model, ax=axes[3]) is axes[3]
    figure.canvas.draw()
    assert pyplot.get_fignums() == [figure.number]


@pytest.mark.parametrize("log", [False, True])
def test_scree_shows_shares_and_their_total(log):
    model = fitted(sp.PCA(5), DIGITS.data)
    ax = plot.scree(model, log=log)
    shares = model.explained_variance_ratio_
    np.testing.assert_allclose([bar.get_height() for bar in ax.patches], shares)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), shares.cumsum())
    assert ax.get_yscale() == ("log" if log else "linear")


@pytest.mark.parametrize(("width", "shape"), [(64, None), (48, None), (64, (4, 16))])
def test_component_images_are_in_reading_order(width, shape):
    model = fitted(sp.PCA(5), DIGITS.data[:, :width])
    grid = plot.component_images(model, shape, columns=2).images[0].get_array()
    component = model.components_[3].reshape(shape or {64: (8, 8), 48: (4, 4, 3)}[width])
    down, across = component.shape[:2]
    tile = grid[down + 1 : 2 * down + 1, across + 1 :]
    expected = np.atleast_3d(0.5 + 0.42 * component / np.abs(component).max())
    np.testing.assert_allclose(tile, np.broadcast_to(expected, tile.shape), atol=1e-6)


def test_scores_are_grouped_by_label():
    model = fitted(sp.PCA(3), WINE.data)
    labels = np.array([10, 2, 1])[WINE.target]
    ax = plot.scores(model, WINE.data, labels, components=(2, 0))
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["1", "2", "10"]
    expected = model.transform_many(WINE.data)[labels == 2][:, [2, 0]]
    np.testing.assert_allclose(ax.collections[1].get_offsets(), expected)
    assert ax.get_xlabel() == "component 3"


def test_a_quantity_gets_a_colour_bar_and_one_output_is_drawn_by_row():
    ax = plot.scores(fitted(sp.PCA(1), WINE.data), WINE.data, WINE.data[:, 0])
    np.testing.assert_array_equal(ax.collections[0].get_array(), WINE.data[:, 0])
    assert (ax.get_xlabel(), len(ax.figure.axes)) == ("row", 2)


def test_loadings_are_drawn_for_variables_of_unit_variance():
    ax = plot.loadings(fitted(sp.FactorAnalysis(3), WINE.data), WINE.feature_names)
    expected = fitted(sp.FactorAnalysis(3, standardize=True), WINE.data).loadings_
    np.testing.assert_allclose(ax.images[0].get_array(), expected, atol=1e-8)
    assert [label.get_text() for label in ax.get_yticklabels()] == WINE.feature_names


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda model: plot.scree(sp.PCA(2)), "learned nothing"),
        (lambda model: plot.scree(object()), "needs explained_variance_ratio_"),
        (plot.component_images, "give shape"),
        (lambda model: plot.component_images(model, (3, 4)), "13 features"),
        (lambda model: plot.scores(model, WINE.data, [0, 1]), "178 rows but 2 labels"),
        (lambda model: plot.scores(model, WINE.data, components=(1, 2)), "0 to 1"),
        (lambda model: plot.scores(model, WINE.data, list(map(str, range(178)))), "a legend holds"),
        (lambda model: plot.loadings(model, ["one"]), "13 variables"),
    ],
)
def test_a_mistake_is_explained_and_leaves_no_figure(draw, message):
    with pytest.raises((ValueError, TypeError), match=message):
        draw(fitted(sp.PCA(2), WINE.data))
    assert not pyplot.get_fignums()
