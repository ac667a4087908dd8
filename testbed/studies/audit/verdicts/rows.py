"""What an audit finds for one prediction, loss and estimator, and the tables of raw results."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from testbed.core.arrays import Array


@dataclass(frozen=True)
class Row:
    names: dict[str, str]
    facts: dict[str, float | str]
    draws: Array


def row_tables(rows: list[Row], prefix: str) -> dict[str, pd.DataFrame]:
    for row in rows:
        if not np.isfinite(row.draws).all() or not np.isfinite(float(row.facts["lyapunov"])):
            place = ", ".join(f"{column} '{name}'" for column, name in row.names.items())
            raise ValueError(f"The estimate is not finite for {place}. Look for a division by zero in its weights.")
    names = pd.DataFrame([row.names for row in rows])
    replications = len(rows[0].draws)
    draws = names.astype("category").loc[names.index.repeat(replications)].reset_index(drop=True)
    draws["replication"] = np.tile(np.arange(replications, dtype=np.int32), len(rows))
    draws["value"] = np.concatenate([row.draws for row in rows])
    return {f"{prefix}_facts": names.join(pd.DataFrame([row.facts for row in rows])), f"{prefix}_draws": draws}
