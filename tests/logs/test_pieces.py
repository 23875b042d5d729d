"""One large file is read by several tasks, wherever the cuts fall."""

from collections import Counter

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sessionrank import SessionRankError
from sessionrank.config.click_log import LogOptions
from sessionrank.data import splitting
from sessionrank.data.logs import plan_log, read_events

ROWS = pd.DataFrame(
    {"session_id": [f"s{n // 4}" for n in range(120)], "item_id": [f"é{n * 7 % 31}" for n in range(120)]}
)
NOTES = ROWS.assign(note='one,\n"two"\nthree')
WRITERS = {
    "plain.csv": lambda path: ROWS.to_csv(path, index=False),
    "titled.csv": lambda path: path.write_text(
        "\ufeffAn export\r\n\r\n" + ROWS.to_csv(index=False, lineterminator="\r\n")
    ),
    "old-mac.csv": lambda path: ROWS.to_csv(path, index=False, lineterminator="\r"),
    "packed.csv.gz": lambda path: ROWS.to_csv(path, index=False),
    "lines.jsonl": lambda path: ROWS.to_json(path, orient="records", lines=True),
    "array.json": lambda path: ROWS.to_json(path, orient="records", indent=1),
    "groups.parquet": lambda path: ROWS.to_parquet(path, row_group_size=7),
}
MAY_FAIL = {
    "notes.csv": lambda path: NOTES.to_csv(path, index=False),
    "notes.tsv": lambda path: NOTES.to_csv(path, index=False, sep="\t"),
}


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pieces")
    for name, write in (WRITERS | MAY_FAIL).items():
        write(folder / name)
    return {name: plan_log(str(folder / name), LogOptions()) for name in WRITERS | MAY_FAIL}


@pytest.mark.parametrize("name", WRITERS | MAY_FAIL)
@settings(max_examples=6)
@given(count=st.integers(2, 40))
def test_pieces_give_the_files_events_in_order_or_fail(logs, name, count):
    (file,), skipped, expected = logs[name].files, Counter(), Counter()
    list(read_events(file, expected))
    try:
        events = pa.concat_tables(block for piece in file.pieces(count) for block in read_events(piece, skipped))
    except SessionRankError:
        assert name in MAY_FAIL
        return
    assert events.sort_by("row").select(["session", "item"]).to_pandas().values.tolist() == ROWS.values.tolist()
    assert skipped == expected and len(set(events["row"].to_pylist())) == len(ROWS)


def test_plain_files_are_cut(logs):
    assert [len(logs[name].files[0].pieces(5)) for name in WRITERS] == [5, 5, 5, 1, 5, 1, 5]


def test_after_a_failed_piece_the_file_is_read_whole(logs, shared_ray, monkeypatch, tmp_path):
    monkeypatch.setattr(splitting, "PIECE_BYTES", 500)
    for name in ("plain.csv", "notes.csv"):
        assert splitting.read_sessions(logs[name], True, False).tally.events == len(ROWS)
    rows = [f"s{n // 4},i{n % 9}" for n in range(600_000)]
    (tmp_path / "long.csv").write_text("\n".join(["session_id,item_id", *rows, "a,b,c"]))
    monkeypatch.setattr(splitting, "PIECE_BYTES", 2 << 20)
    with pytest.raises(Exception, match="row 600002: 'a,b,c'"):
        splitting.read_sessions(plan_log(str(tmp_path / "long.csv"), LogOptions()), True, False)
