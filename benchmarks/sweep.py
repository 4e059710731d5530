"""The default estimator on many real tables, beside a quantile forest and 0.3.0.

The tables are those that `sweep/index.csv` lists under --data, by `file` and `target`.
Scores are kept by the content of the table and of the code, so a stopped run resumes,
and a changed estimator runs anew. Those of the two peers stay in `sweep_peers.jsonl`.
"""

import contextlib
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import Results, parser

HERE = Path(__file__).parent
RELEASE, RELEASE_COMMIT = "0.3.0", "e11f966"
WORKERS = 2  # a fit leaves a core idle while it compiles and while it fits its trees


def digest(paths: Iterable[Path]) -> str:
    return hashlib.sha256(
        b"".join(path.read_bytes() for path in sorted(paths))
    ).hexdigest()[:12]


def score(results: Results, model: str, source: Path, jobs: list[dict]) -> pd.DataFrame:
    """The line of each job, from `results` or from workers that import `source`."""
    command = [sys.executable, HERE / "sweep_worker.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    waiting, lines = iter(jobs), []

    def work(_: int) -> None:
        environment = os.environ | {"PYTHONPATH": str(source)}
        with subprocess.Popen(command, env=environment, **pipes) as worker:

            def ask(job: dict, **_: object) -> dict:
                print(json.dumps(job | {"model": model}), file=worker.stdin, flush=True)
                return json.loads(worker.stdout.readline())

            for job in waiting:
                key = {
                    name: job[name] for name in ("table", "target", "content", "seed")
                }
                lines.append(results.run(ask, job, model=model, **key))

    with ThreadPoolExecutor(WORKERS) as pool:
        list(pool.map(work, range(WORKERS)))
    return pd.DataFrame(lines).set_index(["table", "seed"]).sort_index()


@contextlib.contextmanager
def unpacked_release():
    with tempfile.TemporaryDirectory() as folder:
        archive = ["git", "-C", HERE.parent, "archive", RELEASE_COMMIT, "kdensity"]
        content = subprocess.run(archive, stdout=subprocess.PIPE, check=True).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=content, check=True)
        yield Path(folder)


def report(ours: pd.DataFrame, release: pd.DataFrame, forest: pd.DataFrame) -> None:
    """A line for each table, and one summary.

    A CRPS that is no number counts as infinite.
    """
    table = ours.drop(columns=["model", "target", "content", "crps"], errors="ignore")
    for place, (name, scores) in enumerate(
        {"CRPS/forest": ours, RELEASE: release}.items()
    ):
        table.insert(place, name, (scores["crps"] / forest["crps"]).fillna(np.inf))
    print(table.to_string(float_format="{:.3g}".format, na_rep=""))
    ratios, errors = table["CRPS/forest"], table.get("error", pd.Series()).count()
    print(
        f"{len(table)} fits, {errors} errors. The furthest mean is "
        f"{table['furthest mean'].max(skipna=False):.3g} ranges from the training "
        f"mean. CRPS over the forest's: median {ratios.median():.3f} ({RELEASE}: "
        f"{table[RELEASE].median():.3f}), worst {ratios.max():.3f}. 90% intervals "
        f"cover {table['coverage'].mean():.1%}, and "
        f"{table['blind coverage'].mean():.1%} with the column emptied that costs "
        "them most."
    )


if __name__ == "__main__":
    options = parser(__doc__, data=True)
    options.add_argument("--tables", nargs="+", help="by default, all")
    options.add_argument("--seeds", type=int, nargs="+", default=[0])
    args = options.parse_args()
    index = pd.read_csv(args.data / "sweep" / "index.csv", index_col="file")["target"]
    jobs = [
        {
            "table": name,
            "target": target,
            "seed": seed,
            "path": str(path),
            "content": digest([path]),
        }
        for seed in args.seeds
        for name, target in index[args.tables or index.index].items()
        for path in [args.data / "sweep" / f"{name}.csv"]
    ]
    code = digest([*(HERE.parent / "kdensity").rglob("*.py"), HERE / "sweep_worker.py"])
    peers = Results(HERE, "sweep_peers")
    with unpacked_release() as old:
        others = [score(peers, model, old, jobs) for model in (RELEASE, "forest")]
    report(score(Results(args.out, "sweep"), code, HERE.parent, jobs), *others)
