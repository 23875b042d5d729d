"""What the search networks share: their settings, their examples and the ranking loss."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Literal

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from sessionrank_models.config import Space, TrainedConfig
from sessionrank_models.rerank.lists import Lists
from sessionrank_models.search.cases import MAX_TURNS, Case, Document, Turn
from sessionrank_models.search.encoder import Encoder
from sessionrank_models.search.examples import Example, Role, Text
from sessionrank_models.search.terms import Statistics
from sessionrank_models.search.tokens import EMPTY, Tokens
from sessionrank_models.step import Step

QUERY_TOKENS = 64
TITLE_TOKENS = 64
PAST_TOKENS = 24
"""Of an earlier query, or of a title in the history."""


class SearchConfig(TrainedConfig):
    TASK: ClassVar[str] = "search"
    EPOCHS: ClassVar[int] = 10
    LEARNING_RATE: ClassVar[float] = 2e-3
    BATCH_SIZES: ClassVar[tuple[int, int]] = (8, 64)
    WORKER_BATCH: ClassVar[int] = 2
    SPACE: ClassVar[Space] = {
        "train.learning_rate": {"loguniform": [2e-4, 1e-2]},
        "model.dropout": {"uniform": [0.0, 0.4]},
        "model.history": {"choice": [0, 1, 3, MAX_TURNS]},
    }

    encoder: str = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
    """A BERT-like encoder or cross-encoder, by Hugging Face name or folder. The default reads 14 languages."""
    history: int = Field(MAX_TURNS, ge=0, le=MAX_TURNS)
    """How many of the latest earlier queries the network reads."""
    text_length: int = Field(128, ge=0, le=2048)
    """Tokens of a candidate's text that are read after its title. With 0, text stands in for a missing title."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """Dropout on hidden states."""
    loss: Literal["listwise", "bce"] = "listwise"
    """A softmax over each query's candidates, or the papers' binary cross-entropy on each."""

    @abstractmethod
    def network(self, encoder: Encoder, statistics: Statistics) -> "SearchNetwork":
        """A new network, on the pretrained encoder and the word counts of the training part."""

    @property
    def suggests(self) -> bool:
        return False

    def example(self, case: Case, tokens: Tokens, statistics: Statistics, following: str = "") -> Example:
        """`following` is the session's next query, which only training knows."""
        texts = [text for back, turn in self.turns(case) for text in self.behaviours(turn, back, tokens)]
        texts += self.question(case, tokens)
        return Example.of([*texts, (Role.NEXT_QUERY, 0, tokens.of(following)[:PAST_TOKENS])])

    def turns(self, case: Case) -> list[tuple[int, Turn]]:
        """The history that is read, oldest first, with how far back each turn lies."""
        kept = case.history[-self.history :] if self.history else ()
        return [(len(kept) - at, turn) for at, turn in enumerate(kept)]

    def behaviours(self, turn: Turn, back: int, tokens: Tokens) -> list[Text]:
        """An earlier query, and the title of its first clicked result."""
        return [(Role.PAST_QUERY, back, past(turn.query, tokens)), (Role.CLICKED, back, first(turn.clicked, tokens))]

    def question(self, case: Case, tokens: Tokens) -> list[Text]:
        """The query and its candidates."""
        texts: list[Text] = [(Role.QUERY, 0, tokens.of(case.query)[:QUERY_TOKENS] or (EMPTY,))]
        for number, candidate in enumerate(case.candidates):
            title = tokens.of(candidate.title)[:TITLE_TOKENS]
            room = self.text_length or (0 if title else TITLE_TOKENS)
            texts.append(
                (Role.CANDIDATE, number, (title + tokens.of(candidate.text)[:room] if room else title) or (EMPTY,))
            )
        return texts


def past(text: str, tokens: Tokens) -> Sequence[int]:
    return tokens.of(text)[:PAST_TOKENS] or (EMPTY,)


def first(documents: Sequence[Document], tokens: Tokens) -> Sequence[int]:
    return past(documents[0].heading if documents else "", tokens)


class SearchNetwork(nn.Module, ABC):
    """A subclass scores the candidates of some examples."""

    def __init__(self, config: SearchConfig, encoder: Encoder, statistics: Statistics) -> None:
        super().__init__()
        self.config, self.is_pretraining = config, False

    @abstractmethod
    def scores(self, examples: Sequence[Example]) -> Tensor:
        """[candidates]. No score depends on another example."""

    def forward(self, examples: Sequence[Example], step: Step) -> Tensor:
        """The loss, summed over the examples."""
        if self.is_pretraining:
            return self.pretraining_loss(examples, step)
        return self.ranking_loss(self.scores(examples), examples)

    def pretraining_loss(self, examples: Sequence[Example], step: Step) -> Tensor:
        raise NotImplementedError

    def suggestions(self, example: Example) -> list[str]:
        """Likely next queries, best first."""
        return []

    def ranking_loss(self, scores: Tensor, examples: Sequence[Example]) -> Tensor:
        total = scores.new_zeros(())
        for own, example in zip(scores.split([len(example.labels) for example in examples]), examples, strict=True):
            gains, weights = Lists.gains(example.labels), example.weights if len(example.weights) else 1.0
            if self.config.loss == "bce":
                targets, counts = own.new_tensor(gains / gains.max()), own.new_tensor(weights)
                total = total + F.binary_cross_entropy_with_logits(own, targets, pos_weight=counts)
            else:
                total = total + F.cross_entropy(own, own.new_tensor(gains * weights / gains.sum()))
        return total
