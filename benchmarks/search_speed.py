"""Pairs a second of COCA and of sentence-transformers' CrossEncoder, on the same TREC text, and a request's time."""

import json
import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from harness import ROOT, arguments, peer_result, run, search_job, table
from service import client, median_ms, running, search_requests
from sessionrank.config.job import load_job
from sessionrank.data.search.preparation import prepare_test
from sessionrank.runtime.local import SPEED_SETTINGS
from sessionrank.runtime.session import ray_session
from sessionrank.tasks.search.encoders import fetch_encoder
from sessionrank.tasks.search.evaluation import query_metrics
from sessionrank.tasks.search.questions import questions
from sessionrank.tasks.search.ranker import SearchRanker
from sessionrank.tasks.search.scoring import as_lists
from sessionrank_models.step import Stepper

BATCH = 8
TRAINING_STEPS = 6


def as_text(ranker, asked):
    """COCA's inputs written out, with the full stop that each of its own tokens starts as."""
    tokens, stop = ranker.tokens, ranker.tokens.of(".")[-1]
    for question in asked:
        pairs = ranker.network.pairs(ranker.config.example(question.case, tokens, ranker.statistics))
        for (numbers, second), label in zip((pair.input for pair in pairs), question.labels, strict=True):
            texts = (tokens.text([stop if n < 0 else n for n in part]) for part in (numbers[:second], numbers[second:]))
            yield *texts, float(label > 0)


def ours(ranker, to_score, to_train):
    """Both times include tokenising."""
    ranker.network_scores([question.case for question in to_train[:BATCH]], "first_stage")
    ranker.tokens.of.cache_clear()
    started = time.perf_counter()
    scores = ranker.network_scores([question.case for question in to_score], "first_stage")
    result = {"score": len(scores) / (time.perf_counter() - started), "scores": scores}
    ranker.tokens.of.cache_clear()
    stepper = Stepper(ranker.new_network(), seed=0)
    for step in range(TRAINING_STEPS):
        started = time.perf_counter() if step <= 1 else started  # the first step warms up
        batch = [
            replace(ranker.config.example(question.case, ranker.tokens, ranker.statistics), labels=question.labels)
            for question in to_train[BATCH * step : BATCH * (step + 1)]
        ]
        stepper.step(batch, BATCH, step, ranker.config.LEARNING_RATE)
    return result | {"train": sum(len(q.labels) for q in to_train[BATCH:]) / (time.perf_counter() - started)}


def latency(given, model):
    """Each TREC query with its history, over HTTP: as it first comes, and once its documents have been met."""
    requests, rows = search_requests(given.data / "search/trec-session-2013")[::4], []
    with running(model) as server, client(server) as http:

        def ask(body):
            http.post("/v1/search", json=body).raise_for_status()

        rows.append(["New documents", f"{median_ms(ask, requests):.0f}"])
        reworded = [body | {"query": f"{body['query']}?"} for body in requests]
        rows.append(["Known documents, and a new query", f"{median_ms(ask, reworded):.0f}"])
    table(f"{len(requests)} requests", ["Median ms"], rows)


def scoring(given):
    if not SPEED_SETTINGS.items() <= os.environ.items():  # as in a run's workers
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | SPEED_SETTINGS)
    job = load_job(ROOT / "jobs/trec-coca.yaml", [f"data.path={given.data}/search/trec-session-2013"])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with ray_session():
            (shard,) = prepare_test(job.data, folder).shards("test")
        fetch_encoder(job.model.encoder, folder / "encoder")
        ranker = SearchRanker(
            config=job.model,
            precision="auto",
            encoder=folder / "encoder",
            terms=shard.terms,
            position=False,
            quantized=True,
        )
        to_score = [q for q in questions(shard, job.data, "grades") if q.counted and q.labels.any()]
        to_train = [question for question in to_score if question.teaches][: BATCH * TRAINING_STEPS]
        texts = {"score": list(as_text(ranker, to_score)), "train": list(as_text(ranker, to_train))}
        (folder / "pairs.json").write_text(json.dumps(texts))
        theirs = peer_result("sentence_transformers", given.out, job.model.encoder, folder / "pairs.json")
        results = {"sentence-transformers": theirs, "sessionrank COCA": ours(ranker, to_score, to_train)}
    lists, rows = as_lists([question.labels for question in to_score]), []
    for name, result in results.items():
        ndcg = query_metrics(lists, lists, np.array(result["scores"]), job.data)["ndcg@10"].mean()
        speeds = (f"{result[work]:.0f} ({result[work] / theirs[work]:.1f}x)" for work in ("score", "train"))
        rows.append([name, *speeds, f"{ndcg:.4f}"])
    table(f"{len(lists.labels):,} pairs", ["Scored pairs/s", "Trained pairs/s", "nDCG@10 before training"], rows)


if __name__ == "__main__":
    given = arguments(__doc__, ["scoring", "latency"]).parse_args()
    if "scoring" in given.only:
        scoring(given)
    if "latency" in given.only:
        run(given.out / "trec", *search_job(given.data, "trec"), f"data.cache={given.out.parent}/cache")
        latency(given, given.out / "trec")
