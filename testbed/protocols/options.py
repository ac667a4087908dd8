"""The `data` section of a scenario."""

from typing import Annotated, Literal

from pydantic import Field

from testbed.estimators.propensities import Auto, Propensity
from testbed.readers.files import File
from testbed.readers.formats import ClickFormat


class Data(ClickFormat):
    """Real data, in place of a world."""

    train: File
    """The click log or rating matrix."""
    test: File | None = None
    """Feedback on randomly exposed items. Without it, clicks are held out from `train`."""
    candidates: Literal["test", "all", "request"] | None = None
    """Rank each user's test items, all unclicked items, or those of the user's last request, which is held out; by
    default `test` if that file has feedback values."""
    keep_repeated: bool = False
    """Keep test pairs that also appear in `train`, which a model can score from memory."""
    cold_start: bool = False
    """Confirms that many users or items of `test` are meant to be absent from `train`."""
    test_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The share held out when there is no `test`: of the clicks or, with impressions, of the random rows."""
    split: Literal["random", "time"] = "random"
    """`time` holds out the latest `test_share` of the rows."""
    propensities: File | None = None
    """A users × items matrix of known propensities, for a `train` that is a matrix."""
    propensity: Propensity = Auto()
    """The θ that weights held-out clicks in the IPS and self-normalised metrics."""

    @property
    def needs_times(self) -> bool:
        return self.split == "time"
