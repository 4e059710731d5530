"""The estimator and the slowest queries, beside an earlier release in one run.

Unpack that release first: mkdir old && git archive 18052f1 | tar -x -C old
Each release runs in a process of its own, so the times include all compiling.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import parser

ROOT = Path(__file__).parent.parent
# The better CRPS of TabPFN-2.5 and TabICLv2 at 1,000 rows: Izbicki and Rodrigues,
# arXiv:2603.26611.
PUBLISHED = {
    "cps": 153.7,
    "abalone": 0.983,
    "bike": 20.5,
    "ames": 9207,
    "diamonds": 224,
}


def run(release: Path, *arguments: object) -> pd.DataFrame:
    """The lines that `release_worker` prints."""
    command = [
        sys.executable,
        ROOT / "benchmarks" / "release_worker.py",
        *map(str, arguments),
    ]
    environment = os.environ | {"PYTHONPATH": str(release.resolve())}
    output = subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, check=True
    ).stdout
    return pd.DataFrame(map(json.loads, output.splitlines()))


def tables(releases: dict[str, Path], folder: Path, splits: int) -> None:
    new, old = (run(path, "tables", folder, splits) for path in releases.values())
    first = [each.loc[each["split"] == 0, "seconds"].sum() for each in (new, old)]
    print(f"One split of each table: {first[0]:.0f} s against {first[1]:.0f} s.")
    new, old = (each.groupby(["rows", "table"]).mean() for each in (new, old))
    result = (new / old)[["crps", "seconds"]].assign(
        nll=new["nll"] - old["nll"], one_branch=new["one_branch"]
    )
    for name, each in zip(releases, (new, old), strict=True):
        result[f"gap, {name}"] = pd.concat(
            {1000: each.loc[1000, "grid_crps"] / pd.Series(PUBLISHED) - 1}
        )
    print(
        result.round(3).to_string(),
        result.groupby("rows").mean().round(3).to_string(),
        sep="\n",
    )


def compare(releases: dict[str, Path], part: str) -> None:
    """Print each measure for both releases."""
    columns = {}
    for name, path in releases.items():
        with tempfile.TemporaryDirectory() as folder:
            if part == "serving":
                run(path, "prepare", folder)
            columns[name] = run(path, part, folder).iloc[0]
    table = pd.DataFrame(columns)
    print(
        table.assign(ratio=np.divide(*table.to_numpy().T)).to_string(
            float_format="{:.3g}".format
        )
    )


if __name__ == "__main__":
    options = parser(__doc__, data=True)
    options.add_argument(
        "--old", type=Path, required=True, help="the earlier release's folder"
    )
    options.add_argument("--parts", nargs="+", default=["tables", "serving", "queries"])
    options.add_argument(
        "--splits", type=int, default=4, help="at 1,000 rows; 5,000 rows get one"
    )
    args = options.parse_args()
    both = {"new": ROOT, "old": args.old}
    for chosen in args.parts:
        tables(both, args.data, args.splits) if chosen == "tables" else compare(
            both, chosen
        )
