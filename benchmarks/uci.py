"""The default estimator beside NGBoost, on the standard 90/10 splits of six small sets."""

import numpy as np

from benchmarks.common import Results, parser
from benchmarks.tabular import evaluate, hold_out, read_uci

SETS = ["boston", "concrete", "energy", "yacht", "wine", "power"]

if __name__ == "__main__":
    options = parser(__doc__, data=True)
    options.add_argument("--sets", nargs="+", default=SETS, choices=SETS)
    options.add_argument("--splits", type=int, default=20)
    options.add_argument(
        "--models",
        nargs="+",
        default=["estimator", "ngboost"],
        choices=["estimator", "estimator-cec", "estimator-kmn", "ngboost"],
    )
    args = options.parse_args()
    results = Results(args.out, "uci")
    for split in range(args.splits):
        for name in args.sets:
            lines = (args.data / "uci" / f"{name}_test_rows.txt").read_text().splitlines()
            data = hold_out(*read_uci(args.data, name), np.array(lines[split].split(), int))
            for model in args.models:
                results.run(evaluate, data, dataset=name, model=model, split=split)
    results.summarise("dataset", "model")
