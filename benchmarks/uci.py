"""The default estimator beside NGBoost, on the standard 90/10 splits of six small sets.

It has support=None, so that every score is of a density.
"""

from benchmarks.common import Results, parser
from benchmarks.tabular import UCI_SETS, evaluate, standard_split

if __name__ == "__main__":
    options = parser(__doc__, data=True)
    options.add_argument("--sets", nargs="+", default=UCI_SETS, choices=UCI_SETS)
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
            data = standard_split(args.data, name, split)
            for model in args.models:
                results.run(evaluate, data, dataset=name, model=model, split=split)
    results.summarise("dataset", "model")
