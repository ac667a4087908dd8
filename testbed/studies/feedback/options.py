"""The keys of the `feedback` section."""

from typing import Annotated

from pydantic import Field

from testbed.core.kinds import Distinct, Probability
from testbed.estimators import IPS, Naive, PointwiseEstimator, ShownOnly
from testbed.estimators.losses import LossName
from testbed.models import MF, ClickRate, Model, NaiveMF, RelMF
from testbed.studies.base import Study
from testbed.worlds.exposure import Examination, SlateSize
from testbed.worlds.positions import Positions
from testbed.worlds.predictions import Popularity, Prediction


class FeedbackOptions(Study):
    models: Annotated[list[Model], Distinct] = [
        ClickRate(),
        NaiveMF(),
        MF(estimator=ShownOnly(), label="Shown-only MF"),
        RelMF(),
    ]
    """Each lives in a loop of its own. Here `oracle` ranks by γ itself."""
    rounds: Annotated[int, Field(ge=1, le=1000)] = 20
    """In each, the model is fitted to its log so far and shows every user one slate."""
    slate: SlateSize = 10
    """Items shown to each user."""
    exploration: Probability = 0.1
    """The share of slates that are random."""
    examination: Examination = 0.0
    """Position j is looked at with chance j^−examination; 0 is no position bias."""
    repeats: bool = True
    """Whether an item that a user has clicked may be shown to that user again."""
    replications: Annotated[int, Field(ge=1, le=1000)] = 5
    """Each redraws the first log and all that follows."""
    retune_every: Annotated[int, Field(ge=1)] = 5
    """A model searches for its settings in the first round, and again after this many."""
    warm_start: bool = True
    """Between those rounds, a model that can starts from its last fit."""
    estimators: Annotated[list[PointwiseEstimator], Distinct] = [Naive(), IPS()]
    """Audited on each loop's own log, averaged over its rounds and pooled."""
    prediction: Prediction = Popularity()
    """Whose loss they estimate."""
    loss: LossName = "log"
    """The local loss."""

    @property
    def positions(self) -> Positions:
        return Positions(self.slate, self.exploration, self.examination)
