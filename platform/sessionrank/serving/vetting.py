"""Whether a model may take the place of the one that serves."""

import pyarrow.compute as pc

from sessionrank import storage
from sessionrank.artifacts.model_folder import ITEMS, ModelFolder

LEAST_SHARED = 0.1


def objection(new: ModelFolder, old: ModelFolder) -> str | None:
    if ITEMS in new.manifest["files"] and ITEMS in old.manifest["files"]:
        ours, theirs = (storage.read_table(folder.path / ITEMS)["id"].combine_chunks() for folder in (new, old))
        if (shared := pc.is_in(theirs, ours).true_count) < LEAST_SHARED * len(theirs):
            return f"it has only {shared:,} of the {len(theirs):,} items of the model that serves"
    ours, theirs = (folder.manifest.get("validation") for folder in (new, old))
    if (
        ours
        and (previous := ours.get("previous"))
        and previous["version"] in (old.version, old.manifest.get("updated_from"))
    ):
        if ours["high"] < previous["score"]:
            return (
                f"its validation {ours['metric']} is {ours['score']:.4f} (at most {ours['high']:.4f}), "
                f"and the model that serves reached {previous['score']:.4f} on the same sessions"
            )
    elif ours and theirs and ours["yardstick"] and theirs["yardstick"]:
        score, best, usual = (
            ours["score"] / ours["yardstick"],
            ours["high"] / ours["yardstick"],
            theirs["score"] / theirs["yardstick"],
        )
        if best < usual:
            return (
                f"its validation {ours['metric']} is {score:.2f} times that of {ours['baseline']} "
                f"(at most {best:.2f}), and the model that serves reached {usual:.2f} times"
            )
    return None
