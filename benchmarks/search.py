"""The four search models on the TREC 2013 Session track and on THUIR's usefulness study."""

from harness import ROOT, arguments, run, table

MODELS = ("coca", "hba", "cars", "session-graph")
SYSTEMS = ("final", "two_stage", "first_stage", "encoder", "bm25", "logged")
METRIC = "ndcg@10"
THUIR = dict.fromkeys(MODELS[:2], "model.frozen_layers=8") | dict.fromkeys(MODELS[2:], "train.epochs=auto")


def job(data, name):
    dataset, _, model = name.partition("-")
    if dataset == "trec":
        return [ROOT / f"jobs/{name}.yaml", f"data.path={data}/search/trec-session-2013"]
    return [ROOT / "jobs/thuir.yaml", f"data.path={data}/search/thuir-usefulness", THUIR[model], f"model.name={model}"]


def interval(bounds, sign=""):
    return " to ".join(f"{bound:{sign}.3f}" for bound in bounds)


def main():
    given = arguments(__doc__, [f"{data}-{model}" for data in ("trec", "thuir") for model in MODELS]).parse_args()
    rows = []
    for name in given.only:
        metrics = run(given.out / name, *job(given.data, name))
        test, leads = metrics["test"], metrics["test"]["final_lead"]["intervals"]
        figures = [f"{test['systems'][system][METRIC]:.3f}" for system in SYSTEMS]
        paired = [interval(leads[system][METRIC], "+") for system in ("encoder", "bm25")]
        rows.append([f"{name}, {test['examples']} queries", *figures, *paired, f"{metrics['seconds']:.0f}"])
    table(METRIC, [*SYSTEMS, "final − encoder", "final − bm25", "Seconds"], rows)


if __name__ == "__main__":
    main()
