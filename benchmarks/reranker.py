"""The ELM beside LightGBM LambdaRank on the same features, what each of its parts adds, and how its fit scales."""

import time
from functools import partial

import lightgbm
import numpy as np
import psutil

from harness import ROOT, arguments, percent, run, session_job, table
from sessionrank.api.runs import check_job
from sessionrank.artifacts.model_folder import open_model_folder
from sessionrank.artifacts.run_folder import claim
from sessionrank.config.job import load_job
from sessionrank.evaluation.graded import list_metrics
from sessionrank.logger import Logger
from sessionrank.pipeline import Pipeline
from sessionrank.runtime.datasets import Pieces
from sessionrank.runtime.session import ray_session
from sessionrank.tasks.recommend.ranker import ClickRanker
from sessionrank.tasks.recommend.second_stage import fitting_and_judging, labelled_lists
from sessionrank.tasks.rerank.parts import list_parts
from sessionrank.training.blocks import BLOCK_ROWS, RayBlocks
from sessionrank_models.rerank.config import ElmConfig
from sessionrank_models.rerank.fitting import fit_elm
from sessionrank_models.rerank.lists import InMemory, Lists, added

ABLATIONS = {
    "ELM": {},
    "no Laplacian embedding": {"embedding": 0},
    "no local context, and so no embedding": {"context": False},
    "no hidden layer either": {"context": False, "hidden": 0},
    "no listwise refinement": {"newton_steps": 0},
}


def elm(lists, **settings):
    return fit_elm(InMemory([lists]), ElmConfig(**settings)).scores


def lambdarank(lists):
    settings = {"objective": "lambdarank", "num_leaves": 31, "verbosity": -1}
    trees = lightgbm.train(settings, lightgbm.Dataset(lists.features, lists.labels, group=lists.lengths), 200)
    return lambda others: trees.predict(others.features)


def timed(fit, lists):
    started = time.perf_counter()
    return fit(lists), time.perf_counter() - started


def shortlists(given, name):
    """The lists that a finished run fitted its ELM on, those of its test examples, and the number of these."""
    words, folder = [*session_job(given.data, name), "train.seed=0"], given.out / f"{name}-0"
    examples = run(folder, *words)["test"]["examples"]
    job = load_job(words[0], words[1:])
    with ray_session(), claim(folder, job, check_job(job)) as held:
        pipeline = Pipeline(job, held, Logger(quiet=True))
        (split,), ((trained,), _) = pipeline.splits, pipeline.train(pipeline.splits)
        parts = (
            (fitting_and_judging(split.validation)[0], trained),
            (split.test, ClickRanker.open(open_model_folder(folder))),
        )
        lists = [Lists.concat(list(Pieces.of(part).flat_map(partial(labelled_lists, model)))) for part, model in parts]
    return *lists, examples


def on_clicks(given, name):
    fitting, test, examples = shortlists(given, name)
    elm(next(fitting.pieces(1000)))  # loads the compiled kernels
    fits = {"LightGBM": lambdarank} | {part: partial(elm, **settings) for part, settings in ABLATIONS.items()}
    rows = []
    for system, fit in fits.items():
        scores, seconds = timed(fit, fitting)
        reciprocal = list_metrics(test, scores(test), 1)["mrr"]
        hits = reciprocal[reciprocal > 1 / 20.5]
        rows.append([system, percent(len(hits) / examples), percent(hits.sum() / examples), f"{seconds:.1f}"])
    table(f"{name}, fitted on {len(fitting.labels):,} rows", ["HR@20", "MRR@20", "Seconds to fit"], rows)


def on_mq2008(given):
    words = [ROOT / "jobs/mq2008.yaml", f"data.path={given.data}/ranking/mq2008"]
    systems = run(given.out / "mq2008", *words)["test"]["systems"]
    folds = [part.lists for part in list_parts(load_job(words[0], words[1:]).data).values()]
    trained = [lambdarank(Lists.concat((folds * 2)[at + 1 : at + 4])) for at in range(5)]
    theirs = [list_metrics(test, scores(test), 1)["ndcg@10"] for test, scores in zip(folds, trained, strict=True)]
    rows = [[f"`{system}`", f"{figures['ndcg@10']:.4f}"] for system, figures in systems.items()]
    table("MQ2008", ["nDCG@10"], [*rows, ["LightGBM", f"{np.concatenate(theirs).mean():.4f}"]])


def on_movielens(given):
    metrics = run(
        given.out / "movielens", ROOT / "jobs/movielens.yaml", f"data.path={given.data}/ranking/ml-latest-small"
    )
    names = ("rmse", "ndcg@10", "map", "one_error", "coverage")

    def cells(figures):
        return [f"{figures[name]:.4f}" if name in figures else "" for name in names]

    table("MovieLens, test", names, [[f"`{system}`", *cells(f)] for system, f in metrics["test"]["systems"].items()])
    trials = metrics["rerank"]["trials"]
    sizes = dict.fromkeys(trial["hidden"] for trial in trials)
    best = [max((t for t in trials if t["hidden"] == size), key=lambda t: t["ndcg@10"]) for size in sizes]
    table(
        "Hidden nodes, validation",
        [*names, "Seconds"],
        [[t["hidden"], *cells(t), f"{t['fit_seconds']:.2f}"] for t in best],
    )


def simulated_block(seed):
    random = np.random.default_rng(seed)
    features = random.normal(size=(BLOCK_ROWS // 50, 50, 40)).astype(np.float32)
    merit = features[..., 0] * features[..., 1] + features[..., 2] + random.gumbel(size=features.shape[:2])
    labels = (merit == merit.max(1, keepdims=True)).astype(np.float32)
    return Lists(np.arange(0, BLOCK_ROWS + 1, 50), features.reshape(BLOCK_ROWS, -1), labels.ravel())


class Watched(RayBlocks):
    """Notes the most private memory that a worker holds after a block. The object store is shared, and spills."""

    def map(self, function):
        return Watched(super().map(function).pieces)

    def sum(self, function):
        def watched(block):
            sums, memory = function(block), psutil.Process().memory_info()
            return sums, memory.rss - memory.shared

        sums, memory = zip(*self.pieces.map(watched), strict=True)
        Watched.peak = max(Watched.peak, *memory)
        return added(sums)


def scaling(given):
    rows = []
    with ray_session():
        for count in (2, 4, 40):  # the first starts the workers
            Watched.peak, blocks = 0, Watched(Pieces.of(range(count)).map(simulated_block).materialize())
            seconds = timed(partial(fit_elm, config=ElmConfig()), blocks)[1]
            rows.append([f"{count * BLOCK_ROWS:,}", f"{seconds:.1f}", f"{Watched.peak / 1e6:.0f}"])
    table("Simulated rows, through Ray Data", ["Seconds to fit", "MB a worker"], rows[1:])


def main():
    parts = {name: partial(on_clicks, name=name) for name in ("tmall", "diginetica")}
    parts |= {"mq2008": on_mq2008, "movielens": on_movielens, "scaling": scaling}
    given = arguments(__doc__, list(parts)).parse_args()
    for name in given.only:
        parts[name](given)


if __name__ == "__main__":
    main()
