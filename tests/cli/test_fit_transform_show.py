import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression

import streampca
from streampca.cli import main

WINE = load_wine(as_frame=True)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder with wine.csv, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    times = pd.date_range("2024-01-01", periods=len(WINE.data), freq="h").strftime("%d/%m/%Y %H:%M")
    table = WINE.data.assign(cultivar=WINE.target_names[WINE.target]).set_axis(times)
    table.to_csv("wine.csv", index_label="Time")

    def run(line, status=0):
        assert main(line.split()) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


def frame(text):
    return pd.read_csv(io.StringIO(text), index_col=0)


def test_fit_and_transform_agree_with_scikit_learn(run):
    assert "Left out as text: cultivar" in run("fit wine.csv -k 3 --save m.npz")
    outputs = frame(run("transform m.npz wine.csv"))
    assert list(outputs.index[:2]) == ["01/01/2024 00:00", "01/01/2024 01:00"]
    assert_allclose(outputs, PCA(3).fit_transform(WINE.data), atol=1e-7)


def test_columns_are_matched_by_name(run):
    run("fit wine.csv -k 2 --ignore proline,hue --save m.npz")
    table = pd.read_csv("wine.csv")
    other = table.iloc[:, ::-1].rename(columns=str.upper).assign(extra=1.5)
    other.to_csv("other.csv", sep=";", decimal=",", index=False, encoding="utf-16")
    assert_allclose(frame(run("transform m.npz other.csv")), frame(run("transform m.npz wine.csv")))
    table.drop(columns="ash").to_csv("less.csv", index=False)
    assert "lacks: ash" in run("transform m.npz less.csv", 1)


@pytest.mark.parametrize("name", [name for name in streampca.MODELS if name != "Monitor"])
def test_every_model_can_be_fitted_applied_and_shown(run, name):
    shape = "--set shape=[2,2]" if name in ("CSA", "DATER", "TensorMFA") else ""
    shape += "--target proline" * (name == "PLS")
    run(
        f"fit wine.csv --method {name.upper()} -k 2 --label cultivar {shape} "
        "--columns alcohol,ash,hue,flavanoids --save m.npz"
    )
    model = streampca.load("m.npz")
    expected = model.transform_many(WINE.data[["alcohol", "ash", "hue", "flavanoids"]])
    assert_allclose(frame(run("transform m.npz wine.csv")).filter(regex="^c"), expected, atol=1e-9)
    assert f"Model:    {name}\n" in run("show m.npz")


def test_a_target_is_learned_where_it_is_known_and_predicted_for_every_row(run):
    table = pd.read_csv("wine.csv", index_col=0)
    table.assign(hue=table.hue.where(np.arange(len(table)) % 4 > 0)).to_csv("lab.csv")
    run("fit lab.csv --method pls -k 3 --target HUE --columns ash,alcohol,flavanoids --save m.npz")
    (inputs := table[["ash", "alcohol", "flavanoids"]]).to_csv("new.csv")
    known = pd.read_csv("lab.csv").hue.dropna().index
    expected = LinearRegression().fit(inputs.iloc[known], table.hue.iloc[known]).predict(inputs)
    assert_allclose(frame(run("transform m.npz new.csv")).predicted_hue, expected, atol=0.01)
    run("fit lab.csv --method pls --target hue --target ash --save m.npz")
    assert list(frame(run("transform m.npz lab.csv")))[-2:] == ["predicted_hue", "predicted_ash"]


def test_options_reach_the_model(run):
    run("fit wine.csv --method Robust-PCA --set window=100 --save m.npz")
    assert "178 rows, of which it keeps the last 100" in run("show m.npz")
    run("fit wine.csv -k 2 --standardize --set whiten=True --set half-life=None --save m.npz")
    assert repr(streampca.load("m.npz")) == "PCA(n_components=2, standardize=True, whiten=True)"
    assert "c1          36.2%    36.2%  flavanoids +0.423" in run("show m.npz")


def test_npy_files_and_models_without_names(run):
    np.save("wine.npy", WINE.data.to_numpy())
    run("fit wine.npy -k 2 --save m.npz")
    from_array = pd.read_csv(io.StringIO(run("transform m.npz wine.npy")))
    assert_allclose(from_array, PCA(2).fit_transform(WINE.data), atol=1e-7)
    model = streampca.PCA(2)
    model.learn_many(WINE.data)
    model.save("plain.npz")
    assert_allclose(frame(run("transform plain.npz wine.csv")), from_array, atol=1e-7)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fit wine.csv --method lda --save m.npz", 2, "--label"),
        ("fit wine.csv --method pls --save m.npz", 2, "--target"),
        ("fit wine.csv --target hue --save m.npz", 2, "PCA has no target"),
        ("fit wine.csv --method pls --target cultivar --save m.npz", 1, "cultivar has no number"),
        ("fit wine.csv --method isomapp --save m.npz", 2, "did you mean isomap"),
        ("fit wine.csv --method monitor --save m.npz", 2, "streampca monitor"),
        ("fit wine.csv --set colour=red --save m.npz", 2, "PCA has no option colour"),
        ("fit wine.csv --save ./wine.csv", 1, "is the input"),
        ("fit wine.csv --save notes.txt", 1, "will not replace it"),
        ("fit wine.csv --save state.npz", 1, "will not replace it"),
        ("fit wine.csv --save nowhere/m.npz", 1, "a folder that exists"),
        ("fit absent.csv --save m.npz", 1, "absent.csv: No such file"),
        ("transform wine.csv wine.csv", 1, "not a streampca model"),
        ("transform state.npz wine.csv", 1, "a monitor's state"),
    ],
)
def test_a_mistake_is_named_and_changes_no_file(run, tmp_path, line, status, message):
    streampca.Monitor().save("state.npz")
    (tmp_path / "notes.txt").write_text("keep me")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in run(line, status)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_text_never_becomes_a_formula(run, tmp_path):
    (tmp_path / "t.csv").write_text("=A1,a,b\n@SUM(1),1,2\n-1.5,2,1\n+cmd,3,5\n")
    run("fit t.csv --time =A1 -k 1 --save m.npz")
    lines = run("transform m.npz t.csv --time =A1").splitlines()
    assert [line.split(",")[0] for line in lines] == ["'=A1", "'@SUM(1)", "-1.5", "'+cmd"]


def test_a_live_pipe_is_answered_row_by_row_until_the_reader_leaves(run):
    run("fit wine.csv -k 1 --columns ash,hue --save m.npz")
    command = [sys.executable, "-m", "streampca", "transform", "m.npz", "-"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, bufsize=1, **pipes) as process:
        process.stdin.write("time,hue,ash\n10:00,1,Bad\n")
        assert process.stdout.readline() == "time,c1\n"
        assert process.stdout.readline().startswith("10:00,")
        process.stdin.write("10:01,1,2\n")
        assert process.stdout.readline().startswith("10:01,")
        process.stdout.close()
        process.stdin.write("10:02,1,2\n")
        assert (process.wait(60), process.stderr.read()) == (0, "")


def test_wildcards_are_expanded_among_the_files_only(run, tmp_path):
    for name, rows in (("a1", "1,2,3\n2,1,5\n"), ("a2", "4,4,1\n"), ("a[1]", "7,1,2\n9,3,3\n")):
        (tmp_path / f"{name}.csv").write_text("ash,alcohol,hue\n" + rows)
    run("fit a?.csv --columns a* -k 1 --save m.npz")
    assert streampca.load("m.npz").mean_.tolist() == pytest.approx([7 / 3, 7 / 3])
    assert len(run("transform m.npz a[1].csv a2.*").splitlines()) == 4
    assert "*.tsv: No such file" in run("transform m.npz *.tsv", 1)
