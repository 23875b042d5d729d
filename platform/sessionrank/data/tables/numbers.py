"""Columns of numbers as people write them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.tables.messages import show
from sessionrank.errors import SessionRankError
from sessionrank_models.offsets import Array

CURRENCY = r"^([$€£¥₹]|[A-Z]{3} ) ?| ?([$€£¥₹]| [A-Z]{3})$"
_MISSING = pa.array(["", "null", "na", "n/a", "#n/a", "nan", "none", "?", "-", "\\n"])
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_GROUPED = r"^[-+]?[1-9]\d{{0,2}}([{group} \x{{a0}}\x{{202f}}']\d{{3}})+([{decimal}]\d+)?$"
_EITHER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_DECIMAL_COMMA = r"^[-+]?[^,]*,\d+(e[-+]?\d+)?$|\.\d{3}\.\d{3}$"


def to_numbers(values: pa.Array, lines: Array, place: str, what: str, required: bool = False) -> Array:
    """float64, with NaN for a missing value. `place` and `what` name the file and the column in a message."""
    numbers = _cast(values)
    if numbers is None:
        if pa.types.is_nested(values.type):
            raise SessionRankError(f"{place}: {what} holds lists, not plain numbers")
        text = pc.utf8_trim_whitespace(values.cast(pa.string()).fill_null(""))
        text = pc.replace_substring(pc.replace_substring_regex(text, CURRENCY, ""), "\N{MINUS SIGN}", "-")
        text = _with_decimal_point(pc.utf8_lower(text))
        for word, digit in (("true", "1"), ("false", "0")):
            text = pc.if_else(pc.equal(text, word), digit, text)
        text = pc.if_else(pc.is_in(text, _MISSING), None, text)
        if (at := pc.index(pc.match_substring_regex(text, _NUMBER), False).as_py()) >= 0:
            raise SessionRankError(
                f"{place}, row {lines[at]}: {what} is {show(values[at].as_py())}, not a plain number"
            )
        numbers = _cast(pc.utf8_ltrim(text, "+"))
    assert numbers is not None
    if required and len(bad := np.flatnonzero(~np.isfinite(numbers))):
        raise SessionRankError(f"{place}, row {lines[bad[0]]}: {what} is missing or infinite")
    return numbers


def to_single(numbers: Array) -> Array:
    """float32, in which a value that is too large becomes infinite. The re-ranker bounds those."""
    with np.errstate(over="ignore"):
        return numbers.astype(np.float32)


def _with_decimal_point(text: pa.Array) -> pa.Array:
    """1,5 shows that commas are decimal marks, and 1.5 or 1,500,000 that they are not. 1,500 shows neither."""
    telling = text.filter(pc.invert(pc.match_substring_regex(text, _EITHER)))
    if pc.match_substring_regex(telling, _DECIMAL_COMMA).true_count:
        group, decimal = ".", ","
    else:
        group, decimal = "," if pc.match_substring_regex(telling, "[.,]").true_count else "", "."
    grouped = pc.match_substring_regex(text, _GROUPED.format(group=group, decimal=decimal))
    text = pc.if_else(grouped, pc.replace_substring_regex(text, rf"[^-\d{decimal}]", ""), text)
    return pc.replace_substring(text, decimal, ".")


def _cast(values: pa.Array) -> Array | None:
    try:
        return np.asarray(values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
