"""A model with new and changed rows of its item table, without training."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sessionrank import storage
from sessionrank.artifacts.model_folder import ITEMS, WEIGHTS, ModelFolder, writing_revision
from sessionrank.artifacts.tensors import save_tensors
from sessionrank.config.items import ItemOptions
from sessionrank.data.items.encoding import CONTENT, ENCODING, TABLE, EncodedItems, read_columns
from sessionrank.data.items.table import Layout, overlaid, read_items
from sessionrank.data.prepared import read_vocabulary
from sessionrank.data.tables.messages import show
from sessionrank.errors import SessionRankError
from sessionrank.tasks.recommend.ranker import ClickRanker
from sessionrank_models.step import learnt_state


def write_updated(model: ModelFolder, options: ItemOptions, out: Path) -> dict[str, Any]:
    """Returns what changed. Only a model that was trained with an item table can rank new items."""
    vocabulary, columns = read_vocabulary(model.path), read_columns(model.path)
    earlier = EncodedItems.read(model.path, vocabulary.ids) if ENCODING in model.manifest["files"] else None
    table = read_items(options, earlier.layout if earlier else Layout(columns.schema))
    known = pc.is_in(table.ids, vocabulary.ids).true_count
    if not (known or earlier):
        raise SessionRankError(
            f"{model.path} has none of these items, such as {show(table.ids[0].as_py())}, and cannot rank new ones; "
            "train it with data.items"
        )
    table = overlaid(table, vocabulary.ids, columns)
    grown = vocabulary.grown(vocabulary, 0, table.ids if earlier else None)
    with writing_revision(model, out, {"items": len(grown)}, without={CONTENT}) as draft:
        if earlier:
            earlier.revised(table, options.text_encoder).write(draft, grown.ids)
        else:
            rows = pa.concat_tables([table.columns, columns], promote_options="default")
            ids = pa.concat_arrays([table.ids, vocabulary.ids[: len(columns)]])
            storage.write_table(draft / TABLE, rows.take(pc.index_in(grown.ids, ids)))
        storage.write_table(draft / ITEMS, grown.to_table())
        if len(grown) > len(vocabulary) and WEIGHTS in model.manifest["files"]:
            network = ClickRanker.open(ModelFolder(draft, model.manifest)).new_network()
            save_tensors(draft / WEIGHTS, learnt_state(network))
    skipped = {
        **table.summary["skipped"],
        "new to a model without an item table": len(table.ids) - known - (added := len(grown) - len(vocabulary)),
    }
    return {"added": added, "changed": known, "skipped": {reason: count for reason, count in skipped.items() if count}}
