"""The CEC-MMR paper's Table III: Song Year, on random 80/20 splits."""

from pathlib import Path

import pandas as pd

from benchmarks.common import Results, parser
from benchmarks.tabular import evaluate, random_split


def main(arguments: list[str] | None = None) -> None:
    options = parser(__doc__)
    options.add_argument(
        "file", type=Path, help="YearPredictionMSD.txt: the year, then 90 features"
    )
    options.add_argument("--splits", type=int, default=5)
    args = options.parse_args(arguments)
    values = pd.read_csv(args.file, header=None).to_numpy(float)
    if values.shape[1] != 91:
        options.error(
            f"{args.file} has {values.shape[1]} columns, not the year and 90 features"
        )
    results = Results(args.out, "table3")
    for split in range(args.splits):
        data = random_split(values[:, 1:], values[:, 0], 0.2, split)
        results.run(evaluate, data, model="estimator", split=split)
    results.summarise("model")


if __name__ == "__main__":
    main()
