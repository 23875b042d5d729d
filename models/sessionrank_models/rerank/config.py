"""The second stage's settings. They stand apart so that `inspect` need not load torch."""

from typing import Literal

from pydantic import Field

from sessionrank_models.config import Config


class ElmConfig(Config):
    hidden: int = Field(256, ge=0, le=4096)
    """Nodes of the random hidden layer. With 0 the score is linear in the features."""
    activation: Literal["relu", "sigmoid"] = "relu"
    """What a hidden node applies to its sum."""
    fan_in: int = Field(4, ge=1)
    """Features that each hidden node reads."""
    embedding: int = Field(16, ge=0, le=512)
    """Dimensions of the unsupervised Laplacian embedding. With 0 the context works on the features themselves."""
    graph_neighbours: int = Field(5, ge=1)
    """Nearest rows of its list that a row is joined to in the Laplacian."""
    smoothness: float = Field(0.1, ge=0)
    """λ, the weight of that Laplacian."""
    context: bool = True
    """Let a summary of the whole list bear on each score."""
    ridge: float = Field(100.0, gt=0)
    """The penalty on the output weights."""
    newton_steps: int = Field(6, ge=0, le=100)
    """The most steps of listwise refinement after the closed-form solve. 0 switches it off."""


class ShortlistConfig(Config):
    from_model: int = Field(50, ge=1, le=1000)
    """Candidates from the top of the first stage."""
    from_knn: int = Field(30, ge=0, le=1000)
    """Candidates from the top of session kNN."""
    from_session: int = Field(30, ge=0, le=1000)
    """Candidates from the session's own latest items."""
    from_walks: int = Field(40, ge=0, le=1000)
    """Candidates within two steps of the session's items, where a step joins items that past sessions held together."""
    from_categories: int = Field(20, ge=0, le=1000)
    """With an item table: candidates from the recent best sellers of the session's categories."""
    from_text: int = Field(20, ge=0, le=1000)
    """With an item table: candidates whose text is nearest to that of the session's items."""
    from_cold: int = Field(20, ge=0, le=1000)
    """With an item table: the first stage's best candidates among the items that no training session holds."""
