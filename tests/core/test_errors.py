"""A missing library is named, with the command that installs it."""

from importlib import import_module

import pytest

from streampca.core.errors import needs


@pytest.mark.parametrize(
    ("library", "command"), [("av", "pip install av"), ("dask[array]", 'pip install "dask[array]"')]
)
def test_the_message_ends_with_the_command(library, command):
    with pytest.raises(ImportError) as caught, needs(library, "this job"):
        import_module("no_such_module")
    assert str(caught.value) == (
        f"this job needs {library} (No module named 'no_such_module'): {command}"
    )
