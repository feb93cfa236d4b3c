"""The package's shape: which way imports point, what an import loads, and where it can live."""

import ast
import graphlib
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = {"core": 0, "tracking": 1, "scatter": 1, "windowed": 1, "streams": 1, "monitor": 2}
LAYERS |= {"vision": 2}
LAYERS |= {"migration": 2.2, "plant": 2.7, "adapters": 3, "plot": 3, "cli": 3}
TOP = 3  # what `streampca` itself exports depends on every family


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from names


def imported_parts(path):
    for name in imported_names(path):
        package, part, *_ = [*name.split("."), ""]
        if package == "streampca":
            yield part


@pytest.mark.parametrize("part", LAYERS)
def test_imports_point_one_way(part):
    home = ROOT / "streampca" / part
    for path in home.rglob("*.py") if home.is_dir() else [home.with_suffix(".py")]:
        for other in set(imported_parts(path)) - {part}:
            assert LAYERS.get(other, TOP - 0.5) < LAYERS[part], f"{path} imports {other}"


def test_no_modules_import_each_other_in_a_circle():
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "streampca").rglob("*.py")
    }
    needs = {
        module: {
            name if name in paths else name.rpartition(".")[0] for name in imported_names(path)
        }
        for module, path in paths.items()
    }
    assert set(paths) <= set(graphlib.TopologicalSorter(needs).static_order())


def test_every_package_is_shipped():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]
    folders = [
        path.parent
        for top in ("streampca", "adapters")
        for path in (ROOT / top).rglob("__init__.py")
    ]
    found = {
        ".".join(folder.relative_to(ROOT).parts).removeprefix("streampca.") for folder in folders
    }
    assert {name.removeprefix("streampca.") for name in listed["packages"]} == found


def test_a_model_loads_no_heavy_library():
    code = "import sys, streampca; streampca.CRLS, streampca.PCA; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"river", "sklearn", "matplotlib", "typer", "PIL", "dask", "pandas", "scipy.stats"}
    assert "streampca.core" in loaded and not heavy & set(loaded)


def test_the_cache_notices_an_edit_to_a_kernel_in_another_file(tmp_path):
    core = tmp_path / "streampca" / "core"
    core.mkdir(parents=True)
    for name in "jit.py", "arrays.py", "errors.py":
        shutil.copy(ROOT / "streampca/core" / name, core)
    (core.parent / "__init__.py").touch()
    head = "from streampca.core.jit import kernel\n"
    caller = "from streampca.core.shared import inner\n@kernel\ndef outer(): return inner()\n"
    (core / "user.py").write_text(head + caller)
    code = "from streampca.core.user import outer; print(outer(), len(outer.stats.cache_hits))"

    def run(answer):
        (core / "shared.py").write_text(f"{head}@kernel\ndef inner(): return {answer}\n")
        return subprocess.check_output([sys.executable, "-B", "-c", code], cwd=tmp_path).split()

    assert [run(1), run(1), run(2)] == [[b"1", b"0"], [b"1", b"1"], [b"2", b"0"]]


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
