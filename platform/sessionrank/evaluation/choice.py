"""Which system to serve."""

from collections.abc import Mapping

from sessionrank_models.arrays import Array


def sure_lead(ours: Array, theirs: Array, errors: float = 1) -> float:
    """The mean lead over the examples, less so many of its standard errors."""
    leads = ours - theirs
    return float(leads.mean() - errors * leads.std() / len(leads) ** 0.5)


def choose(scores: Mapping[str, Array], errors: float = 1) -> str:
    """The two stages, unless another system leads by more than so many standard errors of its lead.

    `scores` has each system's validation metric on each example.
    """
    usual = "two_stage" if "two_stage" in scores else "first_stage"
    return max([usual, *scores], key=lambda system: sure_lead(scores[system], scores[usual], errors))


def explain(served: str, scores: Mapping[str, float], metric: str) -> str:
    """`scores` has each system's mean on validation."""
    others = {name: score for name, score in scores.items() if name not in (served, "final", "previous", "logged")}
    rival = "two_stage" if "two_stage" in others else max(others, key=others.__getitem__)
    sentence = f"{served} is served: its validation {metric} is {100 * scores[served]:.2f}"
    sentence += f", against {100 * others[rival]:.2f} for {rival}"
    if others[rival] > scores[served]:
        sentence += ", whose lead may be chance"
    return sentence + ("." if "two_stage" in scores else ". There was too little data to fit a re-ranker.")
