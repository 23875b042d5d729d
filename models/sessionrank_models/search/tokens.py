"""Text as an encoder's tokens."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenizers import Tokenizer

END, EMPTY, MASKED, DELETED = MARKS = (-1, -2, -3, -4)
"""The models' own tokens. They are negative, so no text can spell one."""


class Tokens:
    def __init__(self, tokenizer: "Tokenizer", unknown: int | None, positions: int) -> None:
        """`unknown` is the token for a character outside the vocabulary, and `positions` the longest input."""
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True
        self._tokenizer, self.positions = tokenizer, positions
        # A Unigram vocabulary holds the special tokens as pieces, and yields them for text despite that setting.
        self._spelt_out = {
            number: tokenizer.encode(f"{token.content[0]} {token.content[1:]}", add_special_tokens=False).ids
            for number, token in tokenizer.get_added_tokens_decoder().items()
            if token.special and number != unknown
        }
        self.unknown = unknown
        pair = tokenizer.encode("a", "a")
        first, second = (pair.sequence_ids.index(text) for text in (0, 1))
        self.opening: list[int] = pair.ids[:first]
        self.middle: list[int] = pair.ids[first + pair.sequence_ids.count(0) : second]
        self.closing: list[int] = pair.ids[second + pair.sequence_ids.count(1) :]
        self.second_type: int = pair.type_ids[second]
        self.of = lru_cache(maxsize=4096)(self._encode)

    def text(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens)))

    def _encode(self, text: str) -> tuple[int, ...]:
        numbers = self._tokenizer.encode(text, add_special_tokens=False).ids
        return tuple(token for number in numbers for token in self._spelt_out.get(number, (number,)))
