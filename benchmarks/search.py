"""The four search models on the TREC 2013 Session track and on THUIR's usefulness study."""

from harness import arguments, run, search_job, table

MODELS = ("coca", "hba", "cars", "session-graph")
SYSTEMS = ("final", "two_stage", "first_stage", "encoder", "bm25", "logged")
METRIC = "ndcg@10"


def interval(bounds, sign=""):
    return " to ".join(f"{bound:{sign}.3f}" for bound in bounds)


def main():
    given = arguments(__doc__, [f"{data}-{model}" for data in ("trec", "thuir") for model in MODELS]).parse_args()
    rows = []
    for name in given.only:
        metrics = run(given.out / name, *search_job(given.data, name))
        test, leads = metrics["test"], metrics["test"]["final_lead"]["intervals"]
        figures = [f"{test['systems'][system][METRIC]:.3f}" for system in SYSTEMS]
        paired = [interval(leads[system][METRIC], "+") for system in ("encoder", "bm25")]
        rows.append([f"{name}, {test['examples']} queries", *figures, *paired, f"{metrics['seconds']:.0f}"])
    table(METRIC, [*SYSTEMS, "final − encoder", "final − bm25", "Seconds"], rows)


if __name__ == "__main__":
    main()
