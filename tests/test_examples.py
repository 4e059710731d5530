import numpy as np
import pandas as pd
import pytest

import kdensity as kd
from benchmarks import table3
from examples.read_table import read_table
from tests.helpers import on_tensorflow, run_example, run_python

pytestmark = on_tensorflow
ROWS = [(f"{i / 4}", f"{i % 3 - 0.5}") for i in range(24)]


def written(folder, header="size,price", separator=",", decimal=".", extra=""):
    body = "\n".join(separator.join(row).replace(".", decimal) for row in ROWS)
    (folder / "table.csv").write_text(f"{header}\n{body}\n{extra}", encoding="utf-8")
    return folder / "table.csv"


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"header": "\ufeffSize ; PRICE", "separator": ";", "decimal": ","},
        {"header": "Sales by price\n\nsize\tprice", "separator": "\t"},
        {"extra": ",\n\n7,N/A\n"},
        {"extra": "Total,12\n"},
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(form, tmp_path):
    x, y = read_table(written(tmp_path, **form), "price", None)
    assert np.c_[x, y].tolist() == np.array(ROWS, float).tolist()


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"extra": "7,high"}, "must hold numbers, but has 'high'"),
        ({"extra": "7,1,234"}, "Row 26 has more cells"),
        ({"header": "size,cost"}, "No row names a column 'price'"),
    ],
)
def test_a_doubtful_table_is_refused(form, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read_table(written(tmp_path, **form), "price", None)


def test_a_point_in_a_semicolon_file_is_refused_where_it_could_part_thousands(tmp_path):
    (tmp_path / "table.csv").write_text(
        "size;price\n" + "1;2.596\n2;1.453\n3;647\n" * 8
    )
    with pytest.raises(ValueError, match=r"'2\.596' is ambiguous"):
        read_table(tmp_path / "table.csv", "price", None)


def test_dotted_dates_are_read(tmp_path):
    days = pd.date_range("2024-01-01", periods=24)
    table = pd.DataFrame({"day": days.strftime("%d.%m.%Y"), "price": range(24)})
    table.to_csv(tmp_path / "table.csv", index=False)
    assert read_table(tmp_path / "table.csv", "price", None)[0]["day"].tolist() == list(
        days
    )


def test_help_does_not_load_tensorflow():
    done = run_python("-X", "importtime", "examples/demo_app.py", "--help")
    assert "--csv" in done.stdout
    assert "tensorflow" not in done.stderr


@pytest.mark.extra
def test_the_demo_runs_on_penguins(tmp_path):
    output = run_python("examples/demo_app.py", "--steps", 20, "--out", tmp_path).stdout
    assert "Dropped 2 of 344" in output
    assert all(name in output for name in ("MSE", "MDN", "CEC", "KMN"))
    assert (tmp_path / "penguins.png").exists()


@pytest.mark.extra
def test_the_demo_writes_predictions_for_a_table(tmp_path):
    path = written(tmp_path, extra="9,\n,1.5")
    run_python(
        "examples/demo_app.py",
        "--csv",
        path,
        "--target",
        "price",
        "--steps",
        25,
        "--out",
        tmp_path,
    )
    lines = pd.read_csv(tmp_path / "table_predictions.csv")
    assert lines["row"].tolist() == [*range(2, 26), 27]
    assert lines["track_probability"].between(0, 1).all()
    assert (tmp_path / "table.png").exists()


@pytest.mark.extra
@pytest.mark.parametrize(
    "name", ["circles", "zigzag_ellipse", "mouse", "car", "robot_arm", "forecast"]
)
def test_a_gallery_script_draws_its_figure(name, tmp_path):
    run_example(name, "--epochs", 1, "--out", tmp_path)
    assert (tmp_path / f"{name}.png").exists()


@pytest.mark.extra
def test_the_song_year_runner_scores_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "kdensity.estimator.training.plan.default_steps", lambda rows: 100
    )
    features = np.random.default_rng(0).normal(size=(400, 90))
    np.savetxt(
        tmp_path / "songs.txt",
        np.c_[np.round(1998 + 10 * features[:, 0]), features],
        delimiter=",",
    )
    arguments = [str(tmp_path / "songs.txt"), "--splits", "1", "--out", str(tmp_path)]
    table3.main(arguments)
    monkeypatch.setattr(kd.MixtureDensityRegressor, "fit", None)
    table3.main(arguments)
    results = pd.read_json(tmp_path / "table3.jsonl", lines=True)
    assert len(results) == 1
    assert results["rmse"][0] < 6
