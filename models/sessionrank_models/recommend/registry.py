"""The models that a `recommend` job can name. A line here also enrols a model in the contract tests."""

from collections.abc import Callable
from typing import Any

from sessionrank_models.config import Config
from sessionrank_models.recommend import sequential
from sessionrank_models.recommend.baselines import PopularityConfig, RepeatConfig, SessionKnnConfig
from sessionrank_models.recommend.mhgnn_li import HideConfig, MhgnnLi, MhgnnLiConfig
from sessionrank_models.recommend.network import Network
from sessionrank_models.recommend.sr_gnn import SrGnn, SrGnnConfig

NETWORKS: dict[type[Config], Callable[[Any, int], Network]] = {
    MhgnnLiConfig: MhgnnLi,
    HideConfig: MhgnnLi,
    SrGnnConfig: SrGnn,
    sequential.NarmConfig: sequential.Narm,
    sequential.StampConfig: sequential.Stamp,
    sequential.Gru4RecConfig: sequential.Gru4Rec,
    sequential.FpmcConfig: sequential.Fpmc,
}
BASELINES: tuple[type[Config], ...] = (PopularityConfig, RepeatConfig, SessionKnnConfig)
CONFIGS = (*NETWORKS, *BASELINES)
"""The first is the default."""
