"""The package's shape: which way imports point, what an import loads, and where it can live."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = {"core": 0, "tracking": 1, "scatter": 1, "windowed": 1, "streams": 1, "monitor": 2}
LAYERS |= {"migration": 2.2, "adapters": 3, "plot": 3, "cli": 3}
TOP = 3  # what `streampca` itself exports depends on every family


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in names:
            package, part, *_ = [*name.split("."), ""]
            if package == "streampca":
                yield part


@pytest.mark.parametrize("part", LAYERS)
def test_imports_point_one_way(part):
    home = ROOT / "streampca" / part
    for path in home.rglob("*.py") if home.is_dir() else [home.with_suffix(".py")]:
        for other in set(imported_parts(path)) - {part}:
            assert LAYERS.get(other, TOP - 0.5) < LAYERS[part], f"{path} imports {other}"


def test_a_model_loads_no_heavy_library():
    code = "import sys, streampca; streampca.CRLS, streampca.PCA; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"river", "sklearn", "matplotlib", "typer", "PIL", "dask", "pandas", "scipy.stats"}
    assert "streampca.core" in loaded and not heavy & set(loaded)


def test_a_read_only_install_with_no_home_works(tmp_path):
    package = tmp_path / "streampca"
    shutil.copytree(ROOT / "streampca", package, ignore=shutil.ignore_patterns("__pycache__"))
    for module in list(package.rglob("__init__.py")):
        module.with_name("__pycache__").touch()  # a file in the way stops even root
    environment = {k: v for k, v in os.environ.items() if "CACHE" not in k} | {"HOME": os.devnull}
    code = "import streampca as sp; m = sp.CRLS(1); m.learn_one([1]); print(sp.__file__, m.mean_)"
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True
    )
    assert printed == f"{package / '__init__.py'} [1.]\n"
    assert not list(tmp_path.rglob("*.nbi"))
