"""The models that a `search` job can name. A line here also enrols a model in the contract tests."""

from collections.abc import Callable
from typing import Any, Literal

from sessionrank_models.config import Config
from sessionrank_models.search.cars import Cars, CarsConfig
from sessionrank_models.search.coca import Coca, CocaConfig
from sessionrank_models.search.encoder import Encoder
from sessionrank_models.search.hba import Hba, HbaConfig
from sessionrank_models.search.network import SearchNetwork
from sessionrank_models.search.session_graph import SessionGraph, SessionGraphConfig
from sessionrank_models.search.terms import Statistics


class Bm25Config(Config):
    name: Literal["bm25"] = "bm25"


NETWORKS: dict[type[Config], Callable[[Any, Encoder, Statistics], SearchNetwork]] = {
    CocaConfig: Coca,
    HbaConfig: Hba,
    CarsConfig: Cars,
    SessionGraphConfig: SessionGraph,
}
CONFIGS: tuple[type[Config], ...] = (*NETWORKS, Bm25Config)
"""The first is the default."""
