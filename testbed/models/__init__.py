"""Recommenders. Each is its options; `fit` returns a `Fitted` and changes nothing."""

from testbed.models.base import Model
from testbed.models.baselines import ClickRate, IPSPopularity, Popularity, Random
from testbed.models.bayes import BayesMF
from testbed.models.ceiling import Ceiling  # noqa: F401  Only a benchmark can fit it, by its kind.
from testbed.models.expomf import ExpoMF
from testbed.models.fitted import Fitted, load_model
from testbed.models.joint import JointMF
from testbed.models.likelihood import LikelihoodMF
from testbed.models.mfdu import MFDU
from testbed.models.neighbours import EASE, ItemKNN
from testbed.models.neural.joint_learning import DRJL, MRDR  # noqa: F401  A scenario names them by their kinds.
from testbed.models.neural.kinds import Neural
from testbed.models.pairwise import BPR, UBPR, UPL
from testbed.models.pointwise import MF, WMF, ClippedRelMF, NaiveMF, RelMF
from testbed.models.sample_rivals import RescaledMF, SampleMeans  # noqa: F401  A scenario names them by their kinds.
from testbed.models.scores import Scores
from testbed.models.shifted import ShiftedMF  # noqa: F401  A scenario names it by its kind.

__all__ = [
    "BPR",
    "EASE",
    "MF",
    "MFDU",
    "UBPR",
    "UPL",
    "WMF",
    "BayesMF",
    "ClickRate",
    "ClippedRelMF",
    "ExpoMF",
    "Fitted",
    "IPSPopularity",
    "ItemKNN",
    "JointMF",
    "LikelihoodMF",
    "Model",
    "NaiveMF",
    "Neural",
    "Popularity",
    "Random",
    "RelMF",
    "Scores",
    "load_model",
]
