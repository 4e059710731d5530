"""The CEC-MMR paper's Table I: MDN beside CEC on 80/20 splits of five sets."""

from benchmarks.common import Results, parser
from benchmarks.tabular import evaluate, random_split, read_uci

SETS = ["boston", "concrete", "energy", "wine", "yacht"]
NETWORKS = [f"{method}-{k}" for method in ("mdn", "cec") for k in (2, 5, 20)]
MODELS = [*NETWORKS, "kmn-40", "estimator", "ngboost"]

if __name__ == "__main__":
    options = parser(__doc__, data=True)
    options.add_argument("--splits", type=int, default=5)
    options.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
    args = options.parse_args()
    results = Results(args.out, "table1")
    for split in range(args.splits):
        for name in SETS:
            data = random_split(*read_uci(args.data, name), 0.2, split)
            for model in args.models:
                results.run(evaluate, data, dataset=name, model=model, split=split)
    results.summarise("dataset", "model")
