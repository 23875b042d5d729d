"""What a search run tells its user about the model that it serves."""

from collections.abc import Iterator, Mapping
from typing import Any

from sessionrank.config.search import Labels
from sessionrank.tasks.search.evaluation import VALIDATION_METRIC
from sessionrank.tasks.search.ranker import SearchRanker
from sessionrank_models.search.fusion import reading_of

_READERS = {
    "encoder": "the untrained encoder reads the query with",
    "first_stage": "the network reads the session with",
}
_BIAS = {
    "no bias": "The clicks show no position bias, so they count as they are.",
    "unknown": "Position bias is not corrected: too few queries showed a document at more than one rank, so the log "
    "cannot tell looks from relevance. Give data.propensities, or shuffle the results of a few searches.",
    "off": "Position bias is not corrected (data.propensities=none).",
}


def remarks(
    ranker: SearchRanker, validation: Mapping[str, Any] | None, training: Mapping[str, Any], labels: Labels
) -> Iterator[str]:
    if ranker.elm and ranker.served == "two_stage" and ranker.networks:
        parts = [
            f"{_READERS[network]} {f'the best {depth}' if depth else 'all'} candidates"
            for network, depth in reading_of(ranker.elm).items()
        ]
        yield f"For a request, {' and '.join(parts) or 'no cross-encoder runs: on validation it added too little'}."
    if ranker.networks and not ranker.weights:
        cause = "Training did not improve it on validation" if training else "With train.epochs=0 nothing trained it"
        yield f"first_stage is the untrained encoder with the session's history. {cause}."
    if labels == "clicks":
        chances = ", ".join(f"{chance:.2f}" for chance in ranker.propensities.by_rank[:10])
        weighted = f"Clicks are weighted for position bias. The {ranker.propensities.source} chance of a look, by rank"
        yield _BIAS.get(ranker.propensities.source, f"{weighted}: {chances}.")
    scores = {name: 100 * figures[VALIDATION_METRIC] for name, figures in (validation or {}).get("systems", {}).items()}
    if scores and ranker.served != "logged" and scores["logged"] > scores["final"]:
        is_biased = labels == "clicks" and ranker.propensities.source in ("unknown", "off")
        yield (
            f"The logged order did better on validation ({scores['logged']:.2f} against {scores['final']:.2f})"
            + (", but people click what is on top, so that proves little." if is_biased else ".")
            + " Give the engine's score as a feature, or set rerank.position=true."
        )
