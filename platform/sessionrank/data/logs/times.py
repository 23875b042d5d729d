"""Times, however they are written, as exact nanoseconds since the epoch."""

import re
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from sessionrank.data.tables.cells import mask
from sessionrank.data.tables.json_records import connect
from sessionrank.data.tables.messages import first_line, show
from sessionrank.errors import SessionRankError
from sessionrank_models.offsets import Array

ISO = "ISO 8601"
_DECIMALS = {"s": 9, "ms": 6, "us": 3, "ns": 0}  # how many decimal places of a unit are whole nanoseconds
_EPOCH_FLOOR = 10**8  # seconds, in 1973: a smaller number is not taken for a date
_NUMBER = r"^[-+]?\d+([.,]\d*)?([eE][-+]?\d\d?)?$"
_ISO_START = r"^\d{4}-\d\d-\d\d($|[T ]\d\d[\d:.,]* ?($|[^AaPp \d:.,]))"
_COMPACT = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){1,2})?$"
_SHORT_DATE = r"^(\d\d0[1-9]|\d\d1[0-2]|0?[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])$"  # MMDD or YYMMDD
_FAR = r"^((0\d|1[0-6]|2[3-9]|[3-9]\d)\d\d-\d\d-\d\d|(0|-1)(\.0*)?$|-6213559\d+$|25340\d{7}(\d{3})*$|-?infinity$)"
"""What programs write for no time: 0, -1, the years 0, 1 and 9999, and others that nanoseconds cannot hold."""
_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y"),
    "%a %b %d %Y",
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d/%b/%Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%a, %d %b %Y"),
)
_CLOCKS = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S %p", "%I:%M %p", "%H%M%S", "%H")
_ZONE = r"(?P<last>:\d\d(?:\.\d+)?(?: [AP]M)?) ?(?:Z|UTC|GMT|(?:GMT)?(?P<offset>[-+]\d\d(?::?\d\d)?)(?: \(.*\))?)$"


@dataclass(frozen=True)
class Clock:
    """How a log writes its times."""

    format: str
    """`ISO`, a unit, or a `strptime` pattern that any usual time of day may follow."""
    dated: bool = True
    """False for numbers that order events but are too small to be dates."""
    guessed: bool = False
    """Whether the unit comes from the size of the numbers, so that a much smaller one is a fault."""

    @property
    def expected(self) -> str:
        return f"a time like the rest of the log ({self.format}); mend it or set data.time_format"

    def is_far(self, values: pa.Array) -> Array:
        if pa.types.is_timestamp(values.type):
            return mask(pc.greater(pc.abs(values.cast(pa.int64())), (2**63 - 1) // 10 ** _DECIMALS[values.type.unit]))
        counts_from_zero = self.format in _DECIMALS and not self.guessed
        return mask(pc.match_substring_regex(values, _FAR)) & (not counts_from_zero)

    def parse(self, text: pa.Array) -> pa.Array:
        """Nanoseconds, or ValueError if any value is not such a time."""
        if pa.types.is_timestamp(text.type):
            return text.cast(pa.timestamp("ns", text.type.tz)).cast(pa.int64())
        if self.format == "%m%d":  # saved as a number, 0111 loses its zero
            text = pc.utf8_lpad(text, 4, "0")
        if self.format in _DECIMALS:
            times = scaled(text, _DECIMALS[self.format])
            if self.guessed and pc.less(times, _EPOCH_FLOOR * 10**9).true_count:
                raise ValueError("another unit")
            return times
        if self.format == "excel":  # days since 1899-12-30, whose fractions are good to a millisecond
            days = pc.subtract(pc.replace_substring(text, ",", ".").cast(pa.float64()), 25569)
            return pc.multiply_checked(pc.round(pc.multiply(days, 864e5)).cast(pa.int64()), 10**6)
        times = _iso(text) if self.format == ISO else _strptime(text, self.format)
        if times.null_count:
            raise ValueError("not in this format")
        return times


def scaled(text: pa.Array, decimals: int) -> pa.Array:
    """Numbers times 10**decimals, as integers. No float is involved, so no digit is lost."""
    if pc.all(pc.ascii_is_decimal(text)).as_py():
        return pc.multiply_checked(text.cast(pa.int64()), 10**decimals)
    if not pc.all(pc.match_substring_regex(text, r"^[-+]?\d{1,19}(\.\d{0,19}|,\d+)?([eE][-+]?[01]?\d)?$")).as_py():
        raise ValueError("not a number")
    if pc.match_substring(text, ",").true_count:  # after more than three digits, a comma is a decimal one
        text = pc.replace_substring_regex(text, r"^(\d{4,}),", r"\1.")
    exact = text.cast(options=pc.CastOptions(pa.decimal256(76, decimals), allow_decimal_truncate=True))
    return exact.view(pa.decimal256(76, 0)).cast(pa.int64())


def join_parts(parts: list[pa.Array]) -> pa.Array:
    """One text from `[time]`, `[date, clock]` or `[year, month, day, hour, ...]`."""
    if len(parts) >= 3:
        date = pc.binary_join_element_wise(*(pc.utf8_lpad(part, 2, "0") for part in parts[:3]), "-")
        clock = [pc.utf8_lpad(part, 2, "0") for part in parts[3:]]
        parts = [date, pc.binary_join_element_wise(*clock, ":")] if clock else [date]
    return parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*parts, " ")


def choose_clock(text: pa.Array, time_format: str | None, where: str) -> Clock:
    """Decide on one format from a sample of a log's times. Values that do not fit it fail when read."""
    if time_format is not None:
        if time_format not in (*_DECIMALS, "excel"):
            _check_pattern(time_format)
        return Clock(time_format)
    numbers = text.filter(pc.match_substring_regex(text, _NUMBER))
    if 2 * len(numbers) >= len(text):
        short = numbers.unique() if pc.all(pc.match_substring_regex(numbers[:1000], r"^\d{3,6}$")).as_py() else text[:0]
        if (
            pc.starts_with(short, "0").true_count
            or pc.match_substring_regex(short, _SHORT_DATE).true_count == len(short) > 9
        ):
            raise SessionRankError(
                f"{where}: {show(numbers[0].as_py())} may be a date or a time of day; set data.time_format to a "
                "pattern such as '%m%d' or '%y%m%d', or to 's' for seconds"
            )
        if pc.all(pc.match_substring_regex(numbers, _COMPACT)).as_py():
            return Clock("%Y%m%d")
        return _numeric_clock(pc.replace_substring(numbers, ",", ".").cast(pa.float64()), where)
    if 2 * pc.match_substring_regex(text, _ISO_START).true_count >= len(text):
        return Clock(ISO)
    distinct = text.unique()
    spread = distinct[:: max(1, len(distinct) // 500)]
    misses = {pattern: _strptime(spread, pattern).null_count for pattern in _DATES}
    best = [pattern for pattern in _DATES if misses[pattern] == min(misses.values()) < len(spread)]
    if not best:
        raise SessionRankError(
            f"{where}: {show(text[0].as_py())} is not a time in a known format; set data.time_format to a "
            "pattern such as '%d/%m/%y %H:%M', or data.columns.time to another column"
        )
    if len(best) > 1 and best[0].startswith("%d") and best[1].startswith("%m"):
        raise SessionRankError(
            f"{where}: nothing in the first rows tells day from month in {show(text[0].as_py())}; set "
            f"data.time_format to '{best[0]}' or '{best[1]}'"
        )
    return Clock(best[0])


def _numeric_clock(numbers: pa.Array, where: str) -> Clock:
    middle = pc.quantile(numbers, 0.5, interpolation="higher")[0].as_py()
    if pc.min(numbers).as_py() > 35_000 and pc.max(numbers).as_py() < 55_000:  # 1995 to 2050
        raise SessionRankError(
            f"{where}: {middle:g} may be a spreadsheet's day number; set data.time_format to 'excel' if so, "
            "or to 's' for seconds"
        )
    if middle < _EPOCH_FLOOR:
        return Clock("s", dated=False)
    for unit, decimals in _DECIMALS.items():
        if _EPOCH_FLOOR <= middle * 10.0 ** (decimals - 9) < 2**63 / 1e9:
            return Clock(unit, guessed=middle * 10.0 ** (decimals - 9) > 5 * _EPOCH_FLOOR)
    raise SessionRankError(
        f"{where}: cannot tell the unit of {middle:g}; set data.time_format to 's', 'ms', 'us' or 'ns'"
    )


def _iso(text: pa.Array) -> pa.Array:
    zoned = pa.timestamp("ns", "UTC")
    for kind in (pa.timestamp("ns"), zoned):
        with suppress(pa.ArrowInvalid):
            text[:1].cast(kind)  # a failing cast is slow, so try one value first
            return text.cast(kind).cast(pa.int64())
    for pattern, replacement in (
        (r"([-+]\d\d:?\d\d|Z)( [A-Z]+| [-+]\d+|\[.*\])( m=.*)?$", r"\1"),  # Go and Java add the zone's name
        (r" ?UTC$", "Z"),
        (r" (Z|[-+][\d:]+)$", r"\1"),
        (r"(:\d\d),", r"\1."),
        (r" (\d:)", r" 0\1"),
        (r"^([\d-]{10})$", r"\1 00"),
        (r"([T ][\d:.]+)$", r"\1Z"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text.cast(zoned).cast(pa.int64())


def _strptime(text: pa.Array, pattern: str) -> pa.Array:
    """Nanoseconds, with null where a value does not fit or lies outside the years 1678 to 2261."""
    # A final zone is taken off here. Given %z, DuckDB reads 30 February as a day in March, and a time
    # without a zone as the machine's local time.
    patterns = [re.sub(" ?%[zZ]$", "", pattern)]
    if not re.search("%-?[HI]", pattern):
        patterns += [pattern + joint + clock for joint in (" ", ", ", ":", "T") for clock in _CLOCKS]
        patterns += [pattern + "%H%M%S", pattern + "%H%M"] if pattern == "%Y%m%d" else []
    values = text.dictionary_encode()
    offset = pc.struct_field(pc.extract_regex(values.dictionary, _ZONE), "offset").fill_null("")
    zone = pc.utf8_rpad(pc.replace_substring(offset, ":", ""), 5, "0")
    times = pa.table({"text": pc.replace_substring_regex(values.dictionary, _ZONE, r"\1"), "zone": zone})
    query = """
        SELECT try(1000 * (epoch_us(try_strptime(text, $1)) - (hhmm // 100 * 60 + hhmm % 100) * 60000000))
        FROM (SELECT nullif(text, 'epoch') AS text, zone::BIGINT AS hhmm FROM times)
    """
    with connect() as db:
        db.register("times", times)
        parsed = db.sql(query, params=[patterns]).to_arrow_table().column(0).combine_chunks()
    return parsed.take(values.indices)


def _check_pattern(pattern: str) -> None:
    import duckdb

    try:
        if "%" not in pattern:
            raise ValueError("expected a pattern such as '%d/%m/%Y', or one of s, ms, us, ns and excel")
        _strptime(pa.array([""]), pattern)
    except (duckdb.Error, ValueError) as error:
        raise SessionRankError(f"data.time_format {show(pattern)} is not valid: {first_line(error)}") from error
