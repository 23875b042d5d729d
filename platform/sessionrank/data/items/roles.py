"""Telling categories, text and numbers apart in an item table."""

import re
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.logs.columns import MOMENT
from sessionrank.data.tables.cells import BRACKETED, mostly
from sessionrank.data.tables.nesting import is_list
from sessionrank.data.tables.numbers import CURRENCY

Role = Literal["categories", "text", "numbers"]
SAMPLE = 5000
NUMBER = r"^[-+]?(\d{1,3}([ \x{a0}\x{202f}']\d{3})+[.,])?[\d.,]*\d([eE][-+]?\d+)?$"
_CHANGING = (
    "stock|instock|inventory|availab\\w*|quantity|qty|sold|sales|orders|purchases|views|clicks|visits|popularity|rank"
    "|bestsellers?|ratings?|reviews?|votes?|likes|count|revenue|active|status|discontinued"
)
_IDS = "ean|gtin|upc|isbn|barcode|mpn|index|unnamed|row|position|url|link|handle|slug"
_TEXT = "title|name|description|desc|summary|overview|headline|text|body|snippet|content|abstract|passage"
_CATEGORY = "\\w*id|code|\\w*categor\\w+|cat|brand|vendor|seller|shop|type|group|class|department|genres?|tags?|colou?r"
_AMOUNT = "price|cost|amount|weight|size|length|width|height|year|age|duration|volume"


def role_of(name: str, values: pa.Array) -> Role | str:
    """A column's role, or why no model should read it. `values` are text or lists of text, without the missing."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|:\w+$|[\W_]", " ", name).lower().split()

    def is_named(usual: str) -> bool:
        return any(re.fullmatch(usual, word) for word in words)

    if not len(values):
        return "it is empty"
    if is_named(_CHANGING):
        return "it changes with time, so it would tell training the future"
    values = values[:: -(-len(values) // SAMPLE)]
    if is_list(values.type):
        return "it holds a vector" if mostly(pc.list_flatten(values), r"^-?\d*\.\d") else "categories"
    distinct = len(values.unique())
    if distinct == 1:
        return "it has one value"
    if is_named(_IDS) or name.isdigit() or mostly(values, "^https?://"):
        return "it holds ids or addresses"
    if mostly(values, MOMENT):
        return "it holds dates"
    if mostly(pc.replace_substring_regex(values, CURRENCY, ""), NUMBER):
        if is_named(_CATEGORY) and not is_named(_AMOUNT):
            return "categories"
        if is_named(_AMOUNT) or pc.match_substring_regex(values, r"[.,]\d*[1-9]").true_count:
            return "numbers"
        return "categories" if 2 * distinct < len(values) else "it holds ids or addresses"
    if is_named(_CATEGORY) or mostly(values, BRACKETED):
        return "categories"
    is_prose = 2 * distinct > len(values) and mostly(values, r"[ \x{80}-\x{10FFFF}]") and not mostly(values, r"\|")
    return "text" if is_named(_TEXT) or is_prose else "categories"
