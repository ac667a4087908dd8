"""A ranker is a file of scores or, in a world, a prediction. Either comes down to a list for each user."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import PlainValidator, ValidationInfo

from testbed.core.kinds import Part
from testbed.data.impression_log import ImpressionLog
from testbed.models import Scores
from testbed.protocols.ranker_value import UNLOGGED, Lists
from testbed.readers.events import Events
from testbed.readers.files import DECOMPRESS
from testbed.worlds.predictions import Prediction


def stem(path: str | Path) -> str:
    name = Path(path)
    return Path(name.stem).stem if name.suffix.lower() in DECOMPRESS else name.stem


def _as_ranker(given: Any, info: ValidationInfo) -> Part:
    """A name with a dot or a slash, and no colon, is a file's. A file is labelled by its stem."""
    if isinstance(given, Scores | Prediction):
        return given
    is_path = isinstance(given, str) and bool(set(given) & set("./")) and ":" not in given[2:]
    if is_path or isinstance(given, Path | pd.DataFrame):
        given = {"path": given}
    if not (isinstance(given, Mapping) and given.get("kind", "scores") == "scores"):
        return Prediction.model_validate(given, context=info.context)
    path = given.get("path")
    label = {"label": stem(path)} if isinstance(path, str | Path) else {}
    return Scores.model_validate(label | dict(given), context=info.context)


Ranker = Annotated[Any, PlainValidator(_as_ranker, json_schema_input_type=str | dict[str, Any])]


def top_lists(scores: Events, log: ImpressionLog) -> Lists:
    """List each user's best items in order, as many as the log has slots. Ties fall by a hash of the ids."""
    assert scores.values is not None
    depth = len(log.request_shapes.slots)
    users = log.user_ids.get_indexer(scores.user_ids).astype(np.int32)[scores.users]
    known = np.flatnonzero(users >= 0)
    users, items = users[known], scores.items[known]
    user_hashes, item_hashes = (pd.util.hash_array(ids.to_numpy()) for ids in (log.user_ids, scores.item_ids))
    ties = pd.util.hash_array(user_hashes[users] + 3 * item_hashes[items]).astype(np.uint32)
    order = np.lexsort((ties, -scores.values[known], users))
    users, items = users[order], items[order]
    is_new = (np.diff(users, prepend=-1) != 0) | (np.diff(items, prepend=-1) != 0)
    users, items = users[is_new], items[is_new]
    ranks = np.arange(len(users)) - np.searchsorted(users, np.arange(len(log.user_ids)))[users]
    in_log = log.item_ids.get_indexer(scores.item_ids)
    kept = ranks < depth
    return Lists(users[kept], ranks[kept], np.where(in_log >= 0, in_log, UNLOGGED)[items[kept]])
