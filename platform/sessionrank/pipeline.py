"""The stages of every run, in their order. No other file knows that order, or what a resumed run skips.

    read -> split -> examples -> tune -> train -> fit the ELM -> choose -> refresh -> test -> catch up -> model folder

Each stage leaves files that appear whole, and is skipped when they are there. Validation makes every choice.
Only then does the refresh learn from it, and only then is the test part read. Once its figures are fixed, a test part
that the run cut from its own log is learnt too.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median_low
from typing import Any, Self

from sessionrank import storage
from sessionrank.artifacts.model_folder import ELM, WEIGHTS, ModelFolder, is_written, open_model_folder
from sessionrank.artifacts.recovery import discard_damaged
from sessionrank.artifacts.run_folder import RunFolder, write_job
from sessionrank.artifacts.tensors import load_elm, save_elm
from sessionrank.config.job import Job
from sessionrank.config.tune import TuneConfig
from sessionrank.errors import SessionRankError
from sessionrank.evaluation.choice import choose, explain
from sessionrank.logger import Logger
from sessionrank.tasks import get_task
from sessionrank.tasks.ranker import Ranker
from sessionrank.tasks.task import Fitted, Scored, Shards, Split, Task
from sessionrank.training.examples import write_examples
from sessionrank.training.launch import train
from sessionrank.training.phases import Lesson, phases_of, training_summary
from sessionrank.tuning.space import SearchSpace
from sessionrank_models.config import TrainedConfig

CHOICES = "validation.json"
REFRESH_EPOCHS = 2
REFRESH_RATE = 0.5
"""Of the learning rate. A warm start is as gentle."""
ENOUGH_TO_REFIT = 0.5
"""A warm start keeps the earlier ELM, unless its validation part is at least this share of the size of that ELM's."""


def run(job: Job, folder: RunFolder, logger: Logger) -> dict[str, Any]:
    """Do whatever the run folder still lacks, and return the metrics."""
    discard_damaged(folder.checkpoints, logger.say)
    pipeline = Pipeline(job, folder, logger)  # read and split
    pipeline, tuning = pipeline.tune()
    trained, training = pipeline.train(pipeline.splits, then_refresh=True)
    fitted = pipeline.fit_elm(trained)
    chosen, choices = pipeline.choose(trained, fitted)
    final = pipeline.refresh(chosen, training)
    test = pipeline.test(chosen[:-1] if pipeline.folds else [final])
    tested = pipeline.catch_up_and_save(final, choices["validation"], training)
    figures: dict[str, Any] = {"served": final.served, "why": pipeline.why(final, choices["validation"], training)}
    figures |= {"tested_model": tested, "test": test, **choices, "data": pipeline.task.summary()}
    return figures | training_summary(training, pipeline.task.METRIC) | tuning


def evaluate(job: Job, model: ModelFolder, scratch: Path, results: Path, logger: Logger) -> dict[str, Any]:
    """The `test` metrics of a saved model on all of `data.path`."""
    task = get_task(job.task)(job, scratch)
    with logger.stage(task.READING):
        shards = task.read_test(model)
    _refuse_overlap(task, shards, model, job.data.path)
    with logger.stage("Evaluating") as update:
        (scored,) = task.score([(task.RANKER.open(model), shards)], update, test=True)
    if not (figures := task.report(scored.served_by(model.manifest["served"]), results)):
        raise SessionRankError(f"{job.data.path}: nothing in it has a relevant label to judge by")
    return figures


class Pipeline:
    """Building one reads and splits the data. Tuning pickles it to its trials, which share that data."""

    def __init__(self, job: Job, folder: RunFolder, logger: Logger) -> None:
        self.job, self.folder, self.logger = job, folder, logger
        self.folds: int | None = getattr(job.data, "folds", None)
        self.earlier = open_model_folder(job.train.init_from) if job.train.init_from else None
        self.task = get_task(job.task)(job, folder.checkpoints)
        self.choices = folder.checkpoints
        """Holds the ELMs and what validation chose. The task's own folder holds the first stages."""
        self.splits, self.whole = self._split(self._read())

    def _read(self) -> dict[str, Shards]:
        path = self.folder.prepared_for(self.job.data, *self.task.preparation())
        with self.logger.stage(self.task.READING):
            if not storage.is_assembled(path):
                with storage.assembling(path) as draft:
                    self.task.prepare(draft, self.earlier)
                    self.folder.inputs.require_unchanged()  # else other runs would take this for the old file's data
            parts = self.task.open(path)
        self.folder.inputs.require_unchanged()
        summary = self.task.summary()
        inputs = {f"{name} log": log for name, log in summary.get("logs", {}).items()}
        for name, read in (inputs | {"item table": summary.get("item_table", {})}).items():
            if left_out := ", ".join(f"{count:,} ({reason})" for reason, count in read.get("skipped", {}).items()):
                self.logger.say(f"Rows left out of the {name}: {left_out}.")
        return parts

    def _split(self, parts: dict[str, Shards]) -> tuple[list[Split], Split]:
        """The splits that are evaluated, and the one that the saved model learns from.

        Each fold is the test part once, and the fold before it validates.
        """

        def joined(names: Sequence[str]) -> Shards:
            return [shard for name in names for shard in parts.get(name, ())]

        if self.folds:
            names = [f"fold-{number + 1}" for number in range(self.folds)]
            turns = (names[at + 1 :] + names[: at + 1] for at in range(self.folds))
            splits = [Split(turn[-1], joined(turn[:-2]), parts[turn[-2]], parts[turn[-1]]) for turn in turns]
            return [self._checked(split) for split in splits], Split("train", joined(names))
        split = self._checked(Split("train", parts["train"], joined(["validation"]), joined(["test"])))
        refreshes = self.task.REFRESHES and self.job.train.refresh and "validation" in parts
        return [split], Split("refresh", joined(["train", "validation"])) if refreshes else split

    def _checked(self, split: Split) -> Split:
        """Only data that the model cannot have seen may validate or test it."""
        for part, learnt in (("validation", split.train), ("test", [*split.train, *split.validation])):
            if (is_given := getattr(self.job.data, f"{part}_path")) or self.task.MAY_REPEAT:
                _refuse_overlap(
                    self.task, getattr(split, part), learnt, f"data.{part}_path" if is_given else f"the {part} part"
                )
        if self.earlier:
            if self.task.overlap(split.test, self.earlier):
                raise SessionRankError(
                    f"{self.earlier.path} was trained on this job's test period; use later data or data.test_fraction=0"
                )
            if split.validation and not (split := self.task.without_seen(split, self.earlier)).validation:
                self.logger.say("The earlier model has seen the whole validation period, so nothing is validated.")
        self.task.check_split(split)
        return split

    def tune(self) -> tuple[Self, dict[str, Any]]:
        """The pipeline of the trial that won, and the `tune` section of the metrics."""
        if not self.job.tune.is_on:
            return self, {}
        from sessionrank.tuning.tuner import tune

        space = SearchSpace.of(self.job)
        if not self.splits[0].validation:
            raise SessionRankError("tuning needs a validation part to score its trials on")
        if space.shares_first_stage:
            self.train(self.splits)
        elif isinstance(self.job.model, TrainedConfig) and self.job.train.epochs:
            self._examples(self.splits)
        summary = tune(self._trial_score, space, self.folder, self.task.METRIC, self.logger)
        winner = self._trial(space, summary["best"]["number"], summary["best"]["config"])
        write_job(self.folder.path / "best.yaml", winner.job.model_copy(update={"tune": TuneConfig()}))
        return winner, {"tune": summary}

    def _trial(self, space: SearchSpace, number: int, point: dict[str, Any]) -> Self:
        trial = copy.copy(self)
        trial.job, trial.choices = space.job_at(point) if number else self.job, self.folder.trial(number)
        trial.task = self.task.under(trial.job, self.task.folder if space.shares_first_stage else trial.choices)
        return trial

    def _trial_score(self, space: SearchSpace, number: int, point: dict[str, Any]) -> float:
        """The validation score of the first stage or, if the ELM's keys are tuned, of both. It reads no test data."""
        trial = self._trial(space, number, point)
        trained, training = trial.train(trial.splits)
        if space.reranks:
            validation = trial.choose(trained, trial.fit_elm(trained))[1]["validation"]
            systems = validation.get("weighted", validation["systems"])
            return float(systems.get("two_stage", systems["first_stage"])[self.task.METRIC])
        if training:
            return float(training["train"]["best_score"])
        (scored,) = trial.task.score([(trained[0], self.splits[0].validation)], lambda *status: None, test=False)
        return float(trial.task.contenders(scored)["first_stage"].mean())

    def train(
        self, splits: Sequence[Split], epochs: int | None = None, then_refresh: bool = False
    ) -> tuple[list[Ranker], dict[str, Any]]:
        """The first stage of each split, and how each was trained. One group of workers trains them all.

        With `then_refresh` they go straight on to the refresh, which spares a second start. It does not depend on
        any choice, and nothing reads its weights until all are made.
        """
        if not isinstance(self.job.model, TrainedConfig) or 0 in (epochs, self.job.train.epochs):
            with self.logger.stage("Fitting the first stage"):
                rankers = [self.task.first_stage(split) for split in splits]
            if isinstance(self.job.model, TrainedConfig) and not rankers[0].ranks_untrained:
                raise SessionRankError(
                    "train.epochs=0 needs coca or hba on a trained cross-encoder; this model would rank at random"
                )
            return rankers, {}
        lessons, examples = self._examples(splits, epochs, then_refresh and self.whole.name == "refresh")
        phases = phases_of(lessons, examples, self.job.train, self.task.validator, self.task.folder)
        reports = train(phases, self.job, lessons[-1].start.parameters, self.logger)
        trained = [  # validation may prefer a network as it came
            replace(lesson.start, weights=self._weights(split)) if reports[split.name]["best_epoch"] else lesson.start
            for split, lesson in zip(splits, lessons, strict=False)
        ]
        return trained, {split.name: reports[split.name] for split in splits}

    def _examples(
        self, splits: Sequence[Split], epochs: int | None = None, with_refresh: bool = False
    ) -> tuple[list[Lesson], list[Path]]:
        """What each split's network starts from, and the folder of its examples."""
        with self.logger.stage("Building examples") as update:
            weights = self.earlier.path / WEIGHTS if self.earlier else None
            lessons = [
                Lesson(split, replace(self.task.first_stage(split), weights=weights), epochs) for split in splits
            ]
            if self.task.continues() and self.job.train.epochs == "auto":
                lessons = [replace(lesson, epochs=REFRESH_EPOCHS, rate=REFRESH_RATE) for lesson in lessons]
            if with_refresh:
                start = replace(self.task.first_stage(self.whole), weights=self._weights(splits[0]))
                lessons.append(Lesson(self.whole, start, REFRESH_EPOCHS, REFRESH_RATE, continues=True))
            wanted = [self.task.examples(lesson.start, lesson.split) for lesson in lessons]
            write_examples(dict(wanted), update)
        return lessons, [path for path, _ in wanted]

    def _weights(self, split: Split) -> Path:
        return self.task.folder / f"{split.name}.safetensors"

    @property
    def _reranks(self) -> bool:
        return bool(self.job.rerank.name == "elm")

    @property
    def _keeps_elm(self) -> bool:
        """One new day would fit a worse ELM than the earlier model has, if that was made for the same features."""
        if not (self._reranks and self.earlier and (size := self.earlier.manifest.get("reranker_examples"))):
            return False
        theirs, ours = self.earlier.manifest["settings"], self.task.lasting_settings()
        is_alike = theirs["rerank"] == ours["rerank"] and self.task.has_features_of(self.earlier)
        return is_alike and self.task.size_of(self.splits[0].validation) < ENOUGH_TO_REFIT * size

    def fit_elm(self, trained: Sequence[Ranker]) -> list[Fitted]:
        """Each split's ELM, and every system's scores on validation data that this ELM has not learnt from.

        With folds a last one is the saved model's, from all their validation parts. None is fitted once all is chosen.
        """
        if not self.splits[0].validation or (self.choices / CHOICES).exists():
            return []
        work = list(zip(trained, self.splits, strict=True))
        with self.logger.stage("Fitting the re-ranker" if self._reranks else "Evaluating on validation") as update:
            if self._keeps_elm:
                ((ranker, split),) = ((self._inherited(ranker), split) for ranker, split in work)
                fitted = [Fitted(ranker.elm, *self.task.score([(ranker, split.validation)], update, test=False))]
            elif self._reranks:
                fitted = [self.task.fit_elm(ranker, split, update) for ranker, split in work]
            else:
                scores = self.task.score([(ranker, split.validation) for ranker, split in work], update, test=False)
                fitted = [Fitted(None, scored) for scored in scores]
            if self.folds:
                pooled = fitted[0].validation.concat([fold.validation for fold in fitted])
                fitted.append(
                    Fitted(self.task.pooled_elm(trained[0], fitted) if self._reranks else None, pooled, fitted[0].notes)
                )
        return fitted

    def choose(self, trained: Sequence[Ranker], fitted: Sequence[Fitted]) -> tuple[list[Ranker], dict[str, Any]]:
        """A ranker for each ELM, with the system that it serves, and the metrics of these choices."""
        if not self.splits[0].validation:
            return [self._inherited(trained[0])], {"validation": None}
        elms = [self.choices / f"{split.name}-{ELM}" for split in self.splits if self.folds] + [self.choices / ELM]
        if fitted:
            self._record_choices(fitted, elms)
        served, validation, *more = storage.read_json(self.choices / CHOICES)  # format 1 may have nothing more
        choices = {"validation": validation, **(more[0] if more else {})}
        systems = [*(choices.get("served_in_folds") or ()), served]
        return [
            replace(ranker, elm=load_elm(path) if path.exists() else None, served=system)
            for ranker, path, system in zip([*trained, trained[-1]], elms, systems, strict=False)
        ], choices

    def _record_choices(self, fitted: Sequence[Fitted], elms: Sequence[Path]) -> None:
        contenders = [self.task.contenders(each.validation) for each in fitted]
        systems = [choose(scores, self.task.SURE_LEAD) if self._reranks else "first_stage" for scores in contenders]
        scores = [each.validation.served_by(system) for each, system in zip(fitted, systems, strict=True)]
        validation = self.task.report(self._with_previous(scores[0].concat(scores[: len(self.splits)])))
        for path, each in zip(elms, fitted, strict=True):
            if each.elm:
                save_elm(path, each.elm)
        more = {"served_in_folds": systems[:-1] or None, **fitted[-1].notes}
        storage.write_json(self.choices / CHOICES, [systems[-1], validation, more])

    def why(self, ranker: Ranker, validation: dict[str, Any] | None, training: dict[str, Any]) -> list[str]:
        """Sentences that say what is served, and why."""
        if not (self._reranks and validation):
            reason = "Nothing was validated" if self._reranks else "The job has no re-ranker"
            return [f"{reason}, so {ranker.served} is served.", *self.task.remarks(ranker, validation, training)]
        scores = {
            name: figures[self.task.METRIC]
            for name, figures in validation["systems"].items()
            if self.task.METRIC in figures
        }
        choice = explain(ranker.served, scores, self.task.METRIC)
        return [choice, *self.task.remarks(ranker, validation, training)]

    def _with_previous(self, scored: Scored) -> Scored:
        if not self.earlier:
            return scored
        with self.logger.stage("Evaluating the earlier model") as update:
            return self.task.with_previous(scored, self.earlier, update)

    def _inherited(self, ranker: Ranker) -> Ranker:
        """With the earlier model's re-ranker, and its choice of what to serve."""
        if not (self._reranks and self.earlier and ELM in self.earlier.manifest["files"]):
            return ranker
        return replace(ranker, elm=load_elm(self.earlier.path / ELM), served=self.earlier.manifest["served"])

    def refresh(self, chosen: Sequence[Ranker], training: dict[str, Any]) -> Ranker:
        """With every choice made, the first stage learns from the data that was held back for them.

        After folds it is trained anew on all of them, for the median of their best numbers of epochs.
        """
        if self.folds:
            epochs = median_low([report["best_epoch"] for report in training.values()] or [0])
            (final,), reports = self.train([self.whole], epochs)
            training |= reports
        elif self.whole.name == "refresh":
            final = replace(self.task.first_stage(self.whole), weights=self._weights(self.whole) if training else None)
        else:
            return chosen[-1]
        return replace(final, elm=chosen[-1].elm, served=chosen[-1].served)

    def test(self, rankers: Sequence[Ranker]) -> dict[str, Any] | None:
        if not self.splits[0].test:
            return None
        work = [(ranker, split.test) for ranker, split in zip(rankers, self.splits, strict=True)]
        with self.logger.stage("Evaluating on test") as update:
            scores = self.task.score(work, update, test=True)
        scores = [scored.served_by(ranker.served) for scored, ranker in zip(scores, rankers, strict=True)]
        if not (figures := self.task.report(self._with_previous(scores[0].concat(scores)), self.folder.path)):
            self.logger.say("Nothing in the test part has a relevant label to judge by, so it has no figures.")
        return figures

    def catch_up_and_save(self, ranker: Ranker, validation: dict[str, Any] | None, training: dict[str, Any]) -> str:
        """Write the model to serve. Returns the name of the folder whose model the test figures belong to."""
        notes, learnt = self._notes(validation, training), [*self.whole.train, *self.whole.validation]
        test, tested = self.splits[0].test, self.folder.tested
        learns_test = self.task.REFRESHES and self.job.train.refresh and test and not self.job.data.test_path
        if is_written(self.folder.model):
            return (tested if is_written(tested) else self.folder.model).name
        if learns_test:
            if not is_written(tested):
                self.task.save(ranker, learnt, self.earlier, notes, tested)
            learnt = [*learnt, *test]
            ranker = self._caught_up(ranker, Split("whole", learnt), training)
        self.task.save(ranker, learnt, self.earlier, notes, self.folder.model)
        return (tested if learns_test else self.folder.model).name

    def _caught_up(self, ranker: Ranker, split: Split, training: dict[str, Any]) -> Ranker:
        with self.logger.stage("Indexing the test period") as update:
            start = replace(self.task.first_stage(split), weights=ranker.weights, elm=ranker.elm, served=ranker.served)
            if not training:
                return start  # type: ignore[no-any-return]
            path, builders = self.task.examples(start, split)
            write_examples({path: builders}, update)
        settings = self.job.train.model_copy(update={"batch_size": training["train"]["batch_size"]})
        phases = phases_of(
            [Lesson(split, start, REFRESH_EPOCHS, REFRESH_RATE)], [path], settings, None, self.task.folder
        )
        train(phases, self.job, start.parameters, self.logger, "Learning the test period")
        return replace(start, weights=self._weights(split))  # type: ignore[no-any-return]

    def _notes(self, validation: dict[str, Any] | None, training: dict[str, Any]) -> dict[str, Any]:
        """What `promote` and a warm start read in the manifest."""
        notes: dict[str, Any] = {}
        if validation and self.task.BASELINE in validation["systems"]:
            notes["validation"] = self.task.scorecard(validation, self.earlier)
        if settings := self.task.lasting_settings():
            settings["train"] |= {"batch_size": training["train"]["batch_size"]} if training else {}
            inherits = self.earlier and (self._keeps_elm or not validation)
            size = self.earlier.manifest.get("reranker_examples") if self.earlier and inherits else None
            has_elm = (self.choices / ELM).exists()
            size = size or (self.task.size_of(self.splits[0].validation) if has_elm else None)
            notes |= {"settings": settings, "reranker_examples": size if self._reranks else None}
        return notes


def _refuse_overlap(task: Task, shards: Shards, learnt: Shards | ModelFolder, place: str) -> None:
    if shards and (overlap := task.overlap(shards, learnt)):
        raise SessionRankError(f"{place} {overlap}, so its figures would mean nothing; hold out other, later data")
