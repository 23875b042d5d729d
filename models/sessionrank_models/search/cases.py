"""What every search system is asked: a query, its candidates and the session before it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

MAX_TURNS = 20
"""Ranking reads no further back than this."""
MAX_CHARACTERS = 4000
"""Nor further than this into a query, a title or a text."""


@dataclass(frozen=True)
class Document:
    id: str
    title: str = ""
    text: str = ""
    clicked: bool | None = None
    """None where it was not observed, as for every candidate."""
    features: Mapping[str, float] = field(default_factory=dict, hash=False)
    """Numbers that come with a candidate, such as the engine's score or a price."""

    @property
    def content(self) -> str:
        return f"{self.title} {self.text}"

    @property
    def is_blank(self) -> bool:
        return not (self.title or self.text or self.features)

    @property
    def heading(self) -> str:
        return self.title or self.text


@dataclass(frozen=True)
class Turn:
    query: str
    results: tuple[Document, ...] = ()

    @property
    def clicked(self) -> list[Document]:
        return [result for result in self.results if result.clicked]

    @property
    def skipped(self) -> list[Document]:
        """The results passed over: those above the last click or, with no click, the first."""
        last = max((at for at, result in enumerate(self.results) if result.clicked), default=1)
        return [result for result in self.results[:last] if result.clicked is False]


@dataclass(frozen=True)
class Case:
    history: tuple[Turn, ...]
    """Oldest first."""
    query: str
    candidates: tuple[Document, ...]
