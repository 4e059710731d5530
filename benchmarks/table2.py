"""The CEC-MMR paper's Table II: Bike Sharing's 114 features, on 90/10 splits."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import Results, parser
from benchmarks.tabular import evaluate, random_split

CATEGORIES = [
    "season",
    "yr",
    "mnth",
    "hr",
    "holiday",
    "weekday",
    "workingday",
    "weathersit",
    "week",
]


def read_bike(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """The features leave out `casual` and `registered`, which add up to the target."""
    table = pd.read_csv(folder / "bike_hour.csv", parse_dates=["dteday"])
    table["week"] = (table["dteday"].dt.dayofyear - 1) // 7
    features = table[[*CATEGORIES, "temp", "atemp", "hum", "windspeed"]]
    return pd.get_dummies(features, columns=CATEGORIES).to_numpy(float), table[
        "cnt"
    ].to_numpy(float)


if __name__ == "__main__":
    options = parser(__doc__, data=True)
    options.add_argument("--splits", type=int, default=5)
    args = options.parse_args()
    results, (x, y) = Results(args.out, "table2"), read_bike(args.data)
    for split in range(args.splits):
        results.run(
            evaluate, random_split(x, y, 0.1, split), model="estimator", split=split
        )
    results.summarise("model")
