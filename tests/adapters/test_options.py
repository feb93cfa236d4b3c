"""Every model has its adapters, and their constructors are the core's."""

import inspect
import subprocess
import sys

import pytest

import streampca
from streampca.adapters import river, sklearn

ADAPTERS = [(river, name) for name in streampca.MODELS] + [
    (sklearn, name) for name in streampca.MODELS if name != "Monitor"
]
OTHER_DEFAULTS = {river: {"steady"}, sklearn: {"window"}}


@pytest.mark.parametrize(("library", "name"), ADAPTERS, ids=lambda v: getattr(v, "__name__", v))
def test_the_core_options_are_real_parameters(library, name):
    adapter = getattr(library, name)
    theirs = inspect.signature(getattr(streampca, name)).parameters
    ours = inspect.signature(adapter).parameters
    assert list(ours)[: len(theirs)] == list(theirs)
    for option in theirs.keys() - OTHER_DEFAULTS[library]:
        assert ours[option] == theirs[option]
    assert all(f"{option}:" in adapter.__doc__ for option in ours.keys() - theirs.keys())
    assert name in library.__all__


def test_options_reach_the_model():
    expected = streampca.CRLS(3, half_life=9, whiten=True).get_options()
    steady = expected | {"steady": True}
    assert river.CRLS(3, half_life=9, whiten=True).model.get_options() == steady
    fitted = sklearn.CRLS(3, half_life=9, whiten=True).fit([[1, 2, 3]])
    assert fitted.model_.get_options() == expected


def test_wrong_arguments_are_named():
    with pytest.raises(TypeError, match=r"PCA\(\).*halflife"):
        river.PCA(2, halflife=3)
    with pytest.raises(TypeError, match=r"CRLS\(\).*n_components"):
        sklearn.CRLS()
    with pytest.raises(ValueError, match="absent"):
        river.PCA(absent="skip")


def test_a_subclass_may_have_a_constructor_of_its_own():
    class Plane(river.PCA):
        def __init__(self, whiten=False):
            super().__init__(2, whiten=whiten)

    clone = Plane(whiten=True).clone()
    assert (clone.model.n_components, clone.model.whiten) == (2, True)


def test_the_river_adapters_need_no_extras():
    code = (
        "import sys, streampca.adapters.river\n"
        "print([name for name in ('sklearn', 'dask', 'pandas', 'polars') if name in sys.modules])"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.strip() == "[]", result.stderr
