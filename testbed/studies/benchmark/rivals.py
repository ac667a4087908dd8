"""The trivial rivals that a benchmark adds, since each could explain a gain from debiasing."""

from typing import Any

from testbed.estimators import ShownOnly
from testbed.estimators.propensities import Auto, SampleEstimate
from testbed.models import MF, Model, NaiveMF
from testbed.models.pointwise import EstimatorMF
from testbed.models.sample_rivals import RescaledMF, SampleMeans
from testbed.models.shifted import ShiftedMF

PLAIN_MF = MF(estimator=ShownOnly(), link="identity", label="Plain MF")
# What naive MF takes from a listed model, so that it gets the same care at about the same cost.
SHARED_OPTIONS = ("loss", "link", "biases", "factors", "rounds", "trials")


def with_shifted_rivals(models: list[Model]) -> list[Model]:
    """Add plain MF, and for each propensity in use that same model shifted by it, unless they are listed."""
    shifted = [model.needs().propensity for model in models if isinstance(model, ShiftedMF)]
    in_use = dict.fromkeys(model.needs().propensity for model in models)
    propensities = [each for each in in_use if each] or [Auto()]
    listed = [model for model in models if type(model) is MF and type(model.estimator) is ShownOnly]
    plain = listed[0] if listed else PLAIN_MF
    added: list[Model] = [] if listed else [plain]
    for propensity in (each for each in propensities if each not in shifted):
        label = "Shifted MF" + ("" if propensity == Auto() else f", {propensity.name}")
        added.append(ShiftedMF(**_options_of(plain), propensity=propensity, label=label))
    return _with_free_labels(models, added)


def with_sample_rivals(models: list[Model]) -> list[Model]:
    """For each size of sample that some θ is measured on, add its item means and rescaled MF, unless listed."""
    shares = sorted({share for model in models if (share := measured_share(model))})
    options: dict[str, Any] = {"link": "identity"}
    if naive := next((model for model in models if type(model) is NaiveMF), None):
        options = _options_of(naive)
    elif like := next((model for model in models if measured_share(model) and isinstance(model, EstimatorMF)), None):
        options = {name: getattr(like, name) for name in SHARED_OPTIONS}
    added = list[Model]()
    for share in shares:
        listed = {type(model) for model in models if measured_share(model) == share}
        rivals = {
            "Sample means": SampleMeans(share=share),
            "Rescaled MF": RescaledMF(**options, propensity=SampleEstimate(share=share)),
        }
        for title, rival in rivals.items():
            if type(rival) not in listed:
                added.append(rival.model_copy(update={"label": f"{title}, {100 * share:g}%"}) if shares[1:] else rival)
    return _with_free_labels(models, added)


def measured_share(model: Model) -> float:
    """The share of the random cells on which this model's θ, or its item means, are measured; or else 0."""
    if isinstance(model, SampleMeans):
        return model.share
    propensity = model.needs().propensity
    return propensity.share if isinstance(propensity, SampleEstimate) else 0.0


def _options_of(model: EstimatorMF) -> dict[str, Any]:
    given = (model.model_fields_set | {"loss", "link"}) - {"estimator", "label"}
    return {name: getattr(model, name) for name in given}


def _with_free_labels(models: list[Model], added: list[Model]) -> list[Model]:
    for model in added:
        taken = {each.name for each in models}
        label = next(name for number in range(len(taken) + 1) if (name := model.name + "′" * number) not in taken)
        models = [*models, model if label == model.name else model.model_copy(update={"label": label})]
    return models
