"""A job's tuning: Ray Tune runs the trials, Optuna proposes them, ASHA stops them and the store keeps them."""

import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict
from types import SimpleNamespace
from typing import Any

import ray.tune
from ray.tune.schedulers import ASHAScheduler, TrialScheduler
from ray.tune.search import Searcher

from sessionrank.artifacts.run_folder import RunFolder
from sessionrank.config.tune import MAX_TRIALS, TuneConfig
from sessionrank.errors import SessionRankError
from sessionrank.logger import Logger, Update
from sessionrank.runtime.local import environment
from sessionrank.runtime.ray_internals import HEAD_RESOURCE
from sessionrank.runtime.resources import Capacity, Placement, widest
from sessionrank.runtime.waiting import watching_nodes
from sessionrank.tuning.sampling import Sampler
from sessionrank.tuning.space import SearchSpace
from sessionrank.tuning.trial import Score, run_trial
from sessionrank.tuning.trial_store import Record, TrialStore
from sessionrank_models.config import TrainedConfig

TRIAL_MEMORY = 2e9
"""Without `tune.concurrent`, a node runs at most one trial for so many bytes."""
UNKNOWN_ROOM = 8
"""Likewise, so many trials are asked for at once where the cluster's limit cannot be read."""
_TUNE_SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints whatever the verbosity
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
}


def tune(score: Score, space: SearchSpace, folder: RunFolder, metric: str, logger: Logger) -> dict[str, Any]:
    """Run the trials that the run folder lacks. Returns the `tune` section of `metrics.json`."""
    store = TrialStore(folder, logger)
    store.prune()
    with logger.stage("Tuning") as update:
        _run_trials(score, space, store, update, logger.say)
    if not (best := store.best):
        raise SessionRankError(f"every trial failed; the first: {store.records[0].error}")
    logger.say(f"Trial {best.number} won, with validation {metric} {best.score:.4f}: {best.config}")
    return {
        "metric": metric,
        "scored": "two_stage" if space.reranks else "first_stage",
        "best": {"number": best.number, "config": best.config, "score": best.score},
        "trials": [asdict(record) for record in store.records],
    }


def plan(tune: TuneConfig, workers: int, gpu: bool, capacity: Capacity) -> tuple[Placement, int, dict[str, float]]:
    """Where a trial trains, how many run at once, and what Tune reserves for each."""
    nodes, share = capacity.nodes_for(gpu), tune.trials_per_gpu if workers == 1 else 1
    room = sum(min(node.cpus, node.gpus * share) if gpu else node.cpus for node in nodes)
    if not tune.concurrent:
        room = min(room, sum(int(min(max(node.memory / TRIAL_MEMORY, 1), node.cpus)) for node in nodes))
    if not capacity.is_limit:  # trials that wait make the autoscaler add nodes
        room = max(room, workers * (tune.concurrent or (UNKNOWN_ROOM if workers == 1 else 1)))
    concurrent = max(min(room // workers, tune.concurrent or room, tune.trials or room), 1)
    placement = Placement(workers, widest(concurrent * workers, False, nodes).threads, gpu)
    if workers > 1:  # such a trial only watches its workers, and must leave them every core
        return placement, concurrent, {"CPU": 0, HEAD_RESOURCE: 0.001}
    return placement, concurrent, {"CPU": placement.threads, "GPU": gpu * (10_000 // share) / 10_000}


def _run_trials(
    score: Score, space: SearchSpace, store: TrialStore, update: Update, say: Callable[[str], None]
) -> None:
    tune, train, capacity = space.job.tune, space.job.train, Capacity.of_cluster()
    trains = not space.shares_first_stage and isinstance(space.job.model, TrainedConfig)
    workers = train.workers if trains and train.workers != "auto" else 1
    placement, concurrent, resources = plan(tune, workers, trains and capacity.uses_gpus(train), capacity)
    proposer = _Proposer(space, store, concurrent, update)
    if not proposer.has_more():
        return
    trial = ray.tune.with_parameters(run_trial, score=score, space=space, placement=placement, capacity=capacity)
    with (
        watching_nodes(placement, space.job.train.wait_minutes, say),
        tempfile.TemporaryDirectory(prefix="sessionrank-", ignore_cleanup_errors=True) as scratch,
        environment(_TUNE_SETTINGS | {"TUNE_MAX_PENDING_TRIALS_PG": str(concurrent)}),
    ):
        ray.tune.Tuner(
            ray.tune.with_resources(trial, resources),
            tune_config=ray.tune.TuneConfig(
                search_alg=proposer,
                scheduler=_Halving(tune, store.records, proposer.is_over),
                num_samples=-1,
                reuse_actors=True,
            ),
            run_config=ray.tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                progress_reporter=ray.tune.CLIReporter(),
                failure_config=ray.tune.FailureConfig(max_failures=3),
            ),
        ).fit()
    if any(record.status == "running" for record in store.records):
        raise SessionRankError("Tune ended before its trials did; the same command goes on from here")


class _Unsaved:
    """Tune pickles its searcher and scheduler in order to resume, which the store does here."""

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        pass


class _Proposer(_Unsaved, Searcher):
    """Interrupted trials go first, each from its checkpoint."""

    def __init__(self, space: SearchSpace, store: TrialStore, concurrent: int, update: Update) -> None:
        super().__init__(metric="score", mode="max")
        self._tune, self._store, self._concurrent, self._update = space.job.tune, store, concurrent, update
        self._sampler = Sampler(space, store.records)
        self._waiting = [record for record in store.records if record.status == "running"]
        self._running: dict[str, Record] = {}
        self._began = time.monotonic() - max((record.ended for record in store.records), default=0.0)

    def is_over(self) -> bool:
        return bool(self._tune.minutes and time.monotonic() - self._began > 60 * self._tune.minutes)

    def has_more(self) -> bool:
        tried = len(self._store.records)
        has_budget = not tried or (tried < (self._tune.trials or MAX_TRIALS) and not self.is_over())
        if not self._waiting and has_budget and (point := self._sampler.next()):
            self._waiting.append(self._store.open(point))
        return bool(self._waiting)

    def suggest(self, trial_id: str) -> Any:
        if len(self._running) >= self._concurrent:
            return None
        if not self.has_more():
            return Searcher.FINISHED
        record = self._waiting.pop(0)
        self._running[trial_id] = record
        return {"number": record.number, "point": json.dumps(record.config)}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        record = self._running.pop(trial_id)
        lost = {"status": "failed", "error": "its process died, or its store failed, four times"}
        vars(record).update(lost if error or not result else {"status": "stopped"} | json.loads(result["state"]))
        if record.curve:
            record.steps = int(record.curve[-1]["step"])
            record.score = record.curve[-1]["score"] if record.status == "stopped" else record.score
        record.ended = time.monotonic() - self._began
        self._store.close(record)
        self._sampler.learn(record)
        done, best = len(self._store.records) - len(self._running) - len(self._waiting), self._store.best
        self._update(done, self._tune.trials or done + 1, f"best {best.score:.4f}" if best else "")


class _Halving(_Unsaved, ASHAScheduler):
    """ASHA that remembers earlier attempts' trials, keeps to its quota and the time budget, and never stops trial 0."""

    def __init__(self, tune: TuneConfig, records: list[Record], is_over: Callable[[], bool]) -> None:
        # ASHA counts time in units of the first rung. Just short of the end, it puts no rung there.
        super().__init__("rungs", "score", "max", max(0.99 / tune.first_rung, 1), 1, tune.reduction, 1, False)  # type: ignore[arg-type]
        self._tune, self._is_over = tune, is_over
        self._met: dict[float, dict[str, tuple[float, bool]]] = {rung: {} for rung in tune.rungs}
        for record in (record for record in records if record.status != "running"):
            earlier: Any = SimpleNamespace(trial_id=f"earlier-{record.number}", config={"number": record.number})
            self.on_trial_add(None, earlier)  # type: ignore[arg-type]
            for point in record.curve:
                self.on_trial_result(None, earlier, point)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if "progress" not in result:
            return TrialScheduler.CONTINUE
        rungs = result["progress"] / self._tune.first_rung + 1e-9
        verdict = super().on_trial_result(tune_controller, trial, {"rungs": rungs, "score": result["score"]})
        passes = self._passes(trial, result, verdict == TrialScheduler.CONTINUE) and not self._is_over()
        goes_on = passes or not trial.config["number"] or result["progress"] == 1
        return TrialScheduler.CONTINUE if goes_on else TrialScheduler.STOP

    def _passes(self, trial: Any, result: dict[str, Any], ranks_high: bool) -> bool:
        """Ray lets through all that rank high, which is most trials once the sampler has found a plateau.

        So no more than their share pass a rung, apart from a new best.
        """
        reached = [met for rung, met in self._met.items() if result["progress"] >= rung - 1e-9]
        if not reached or trial.trial_id in (met := reached[-1]):
            return True
        has_room = sum(passed for _, passed in met.values()) < (len(met) + 1) / self._tune.reduction
        passes = (ranks_high and has_room) or all(result["score"] > score for score, _ in met.values())
        met[trial.trial_id] = result["score"], passes or not trial.config["number"]
        return passes
