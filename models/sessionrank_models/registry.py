"""The models that a job can name."""

from importlib import import_module
from typing import Literal

from sessionrank_models.config import ModelConfig

TaskName = Literal["recommend", "search", "rerank"]
_BUILT_IN: dict[str, dict[str, tuple[str, ...]]] = {
    "recommend": {
        "mhgnn_li": ("MhgnnLi", "Hide"),
        "sr_gnn": ("SrGnn",),
        "fgnn": ("Fgnn",),
        "dhcn": ("Dhcn",),
        "share": ("Share",),
        "sasrec": ("SasRec",),
        "sequential": ("Narm", "Stamp", "Gru4Rec", "Fpmc"),
        "baselines": ("Popularity", "Repeat", "SessionKnn"),
    },
    "search": {
        "coca": ("Coca",),
        "hba": ("Hba",),
        "cars": ("Cars",),
        "session_graph": ("SessionGraph",),
        "systems": ("Bm25",),
    },
    "rerank": {"ranker": ("Linear",)},
}
"""Each task's modules, and their configs. A name here also enrols a model in the contract tests."""


def built_in(task: str) -> dict[str, type[ModelConfig]]:
    """By name. The first is the default."""
    modules = ((import_module(f"{__package__}.{task}.{module}"), names) for module, names in _BUILT_IN[task].items())
    configs = [getattr(module, f"{name}Config") for module, names in modules for name in names]
    return {config.model_fields["name"].default: config for config in configs}
