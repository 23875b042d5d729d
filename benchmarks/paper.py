"""The MHGNN-LI paper's tables, measured again: its baselines, its ablations, and short and long sessions."""

from harness import arguments, percent, run, session_job, table

SETS = ("tmall", "diginetica")
PAPER = {  # Table II: P@20 and M@20 on Tmall, then on Diginetica
    "fpmc": ((16.08, 7.34), (26.53, 6.95)),
    "gru4rec": ((10.98, 5.92), (29.45, 8.33)),
    "narm": ((23.35, 10.68), (49.70, 16.17)),
    "stamp": ((26.44, 13.35), (45.64, 14.32)),
    "sr-gnn": ((27.65, 13.76), (50.73, 17.59)),
    "fgnn": ((25.27, 10.41), (51.36, 18.47)),
    "dhcn": ((31.51, 15.08), (53.18, 18.44)),
    "share": ((30.46, 14.57), (53.21, 18.23)),
    "hide": ((37.12, 17.19), (53.26, 18.30)),
    "mhgnn-li": ((41.56, 20.14), (56.88, 20.44)),
}
ABLATIONS = {
    "hypergraph-only": "model.line_graph=false",
    "line-graph-only": "model.hypergraph=false",
    "no-attention": "model.attention=false",
}


def measure(given, data, name):
    words = [ABLATIONS.get(name, f"model.name={name}"), *([] if name == "mhgnn-li" else ["rerank.name=none"])]
    folder = given.out / f"{data}-{0 if name == 'mhgnn-li' else name}"  # recommend.py's first seed
    return run(folder, *session_job(given.data, data), f"data.cache={given.out.resolve()}/cache", *words)


def row(label, metrics, system, paper=None):
    test = metrics["test"]
    ours = " / ".join(percent(test["systems"][system][metric]) for metric in ("hr@20", "mrr@20"))
    lengths = [percent(test["slices"][length]["systems"][system]["hr@20"]) for length in ("short", "long")]
    validation = percent(metrics["validation"]["systems"][system]["ndcg@20"])
    return [label, ours, "{:.2f} / {:.2f}".format(*paper) if paper else "", *lengths, validation]


def main():
    given = arguments(__doc__, SETS).parse_args()
    for data in given.only:
        runs = {name: measure(given, data, name) for name in (*PAPER, *ABLATIONS)}
        rows = [row(name, runs["mhgnn-li"], name) for name in ("popularity", "repeat", "session_knn")]
        rows += [row(name, runs[name], "first_stage", figures[SETS.index(data)]) for name, figures in PAPER.items()]
        rows += [row(name, runs[name], "first_stage") for name in ABLATIONS]
        table(data, ["HR@20 / MRR@20", "The paper's", "HR@20, short", "Long", "Validation nDCG@20"], rows)
        costs = [
            [name, f"{metrics['timing']['train_examples_per_second']:,.0f}", f"{metrics['seconds']:.0f}"]
            for name, metrics in runs.items()
        ]
        table(data, ["Examples/s", "Seconds"], costs)


if __name__ == "__main__":
    main()
