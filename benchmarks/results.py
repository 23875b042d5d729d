"""Every table of docs/results.md, one benchmark after another. It takes several hours on two cores."""

import subprocess
import sys

from harness import ROOT, arguments

BENCHMARKS = [
    "recommend",
    "catalogue",
    "daily",
    "paper",
    "training_speed",
    "tuning",
    "reading",
    "scale",
    "serving",
    "interfaces",
    "reranker",
    "search",
    "search_speed",
]

if __name__ == "__main__":
    given = arguments(__doc__, BENCHMARKS).parse_args()
    for name in given.only:
        print(f"\n## {name}", flush=True)
        subprocess.run(
            [sys.executable, ROOT / f"benchmarks/{name}.py", given.data, "--out", given.out.parent], check=True
        )
