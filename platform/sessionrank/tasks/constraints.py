"""`filter` and `max_per`, on the columns of a model's item table."""

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.items.table import TRUTHS, comparable
from sessionrank.data.tables.cells import mask
from sessionrank.data.tables.messages import show
from sessionrank.data.tables.nesting import is_list, lengths
from sessionrank.errors import SessionRankError
from sessionrank.tasks.conditions import Condition, Constrained
from sessionrank_models.arrays import Array, Ragged, kernel

_ISO_DATE = r"^\d{4}-\d\d-\d\d"
_COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


@dataclass(frozen=True)
class Column:
    """A condition is decided for each different value, and then looked up for each item."""

    name: str
    values: pa.Array
    codes: Ragged
    """Each item's places in `values`: none if it lacks the column, and several if it has tags."""

    @classmethod
    def of(cls, name: str, cells: pa.Array) -> "Column":
        tagged = is_list(cells.type)
        values = pc.list_flatten(cells) if tagged else cells.drop_null()
        encoded = (comparable(values) if values.type == pa.string() else values).dictionary_encode()
        codes = Ragged.from_lengths(
            lengths(cells) if tagged else mask(cells.is_valid()), encoded.indices.to_numpy().copy()
        )
        return cls(name, encoded.dictionary, codes.distinct() if tagged else codes)

    @cached_property
    def numbers(self) -> Array | None:
        """The values, if all are numbers or truth values."""
        try:
            return np.asarray(self.values.cast(pa.float64()))
        except pa.ArrowInvalid:
            return None

    def check(self, condition: Condition) -> None:
        for value in (*(condition.in_ or ()), *(condition.not_in or ()), *(condition.all or ())):
            self._typed(value)
        for name in _COMPARISONS:
            if (bound := getattr(condition, name)) is not None:
                self._typed(bound, is_bound=True)

    def narrow(self, allowed: Array, condition: Condition) -> None:
        """An item passes if one of its values meets `in` and the bounds, it has `all`, and it has none of `not_in`."""
        tests = [] if condition.in_ is None else [self._among(condition.in_)]
        for name, compare in _COMPARISONS.items():
            if (bound := getattr(condition, name)) is not None:
                bound = self._typed(bound, is_bound=True)
                values: Any = self._dates if isinstance(bound, str) else self.numbers
                tests.append(compare(values, bound))
        if tests:
            self._keep(allowed, np.logical_and.reduce(tests), 1, len(self.values))
        if condition.not_in:
            self._keep(allowed, self._among(condition.not_in), 0, 0)
        if wanted := len(set(map(self._typed, condition.all or ()))):
            self._keep(allowed, self._among(condition.all or ()), wanted, wanted)

    def _keep(self, allowed: Array, meets: Array, least: int, most: int) -> None:
        """Keep the items of which so many values meet a condition."""
        _narrow(allowed, self.codes.offsets, self.codes.values, meets, least, most)

    @cached_property
    def _dates(self) -> Array | None:
        """ISO dates sort as text."""
        if pc.match_substring_regex(self.values, _ISO_DATE).false_count:
            return None
        return np.array(pc.replace_substring(self.values, " ", "T").to_pylist(), np.dtypes.StringDType())

    def _among(self, values: Sequence[Any]) -> Array:
        typed = list(map(self._typed, values))
        if self.values.type == pa.string():
            return mask(pc.is_in(self.values, comparable(pa.array(typed, pa.string()))))
        assert self.numbers is not None
        return np.isin(self.numbers, typed)

    def _typed(self, value: Any, is_bound: bool = False) -> str | float:
        """A request's value as the column has its own."""
        if self.values.type == pa.string() and not is_bound:
            return value.strip() if isinstance(value, str) else str(value).lower().removesuffix(".0")
        if self.numbers is None:
            if self._dates is None or not re.match(_ISO_DATE, str(value)):
                raise SessionRankError(
                    f"filter: {show(self.name)} holds text; bounds need numbers, or dates like 2024-01-31"
                )
            return str(value).replace(" ", "T")
        try:
            return float(TRUTHS.get(value.strip().lower(), value) if isinstance(value, str) else value)
        except ValueError:
            kind = "true or false" if self.values.type == pa.bool_() else "numbers"
            raise SessionRankError(f"filter: {show(self.name)} holds {kind}, not {show(value)}") from None


class Constraints:
    def __init__(self, table: pa.Table, items: int) -> None:
        self._table, self._items, self._columns = table, items, dict[str, Column]()

    @property
    def names(self) -> list[str]:
        return list(self._table.column_names)

    def check(self, request: Constrained) -> None:
        for name, condition in request.filter.items():
            if condition:
                self._column("filter", name).check(condition)
        for name, most in request.max_per.items():
            if most:
                self._column("max_per", name)

    def allowed(self, conditions: Mapping[str, Condition | None]) -> Array:
        """Whether each item meets them all."""
        allowed = np.ones(self._items, bool)
        for name, condition in conditions.items():
            if condition:
                self._column("filter", name).narrow(allowed, condition)
        return allowed

    def capped(self, items: Array, caps: Mapping[str, int | None], k: int) -> Array:
        """The places of the first k `items` that go over no cap, given those before them."""
        groups, limits = [Ragged.from_lengths(np.zeros(len(items), np.int64), np.empty(0, np.int32))], list[Array]()
        for name, most in caps.items():
            if most:
                own = (column := self._column("max_per", name)).codes.take(items)
                groups.append(Ragged(own.offsets, own.values + sum(map(len, limits))))
                limits.append(np.full(len(column.values), most, np.int16))
        joined = Ragged.union(groups)
        return _capped(joined.offsets, joined.values, np.concatenate([np.empty(0, np.int16), *limits]), k)

    def _column(self, field: str, name: str) -> Column:
        if name not in self._columns:
            if name not in self.names:
                known = f"its columns are {', '.join(map(show, self.names))}" if self.names else "the model has none"
                raise SessionRankError(f"{field}: no column {show(name)} in the item table; {known}")
            self._columns[name] = Column.of(name, self._table[name].combine_chunks())
        return self._columns[name]


@kernel()
def _narrow(allowed: Array, offsets: Array, codes: Array, meets: Array, least: int, most: int) -> None:
    for item in range(len(allowed)):
        count = 0
        for at in range(offsets[item], offsets[item + 1]):
            count += meets[codes[at]]
        allowed[item] &= (least <= count) & (count <= most)


@kernel()
def _capped(offsets: Array, groups: Array, room: Array, k: int) -> Array:
    places, found = np.empty(k, np.int64), 0
    for place in range(len(offsets) - 1):
        fits = True
        for at in range(offsets[place], offsets[place + 1]):
            fits &= room[groups[at]] > 0
        if fits:
            for at in range(offsets[place], offsets[place + 1]):
                room[groups[at]] -= 1
            places[found] = place
            found += 1
            if found == k:
                break
    return places[:found]
