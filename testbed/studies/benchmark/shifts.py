"""On ratings, how much of a debiased model's gain needs no more than a shift of plain MF to the estimated mean?"""

from testbed.estimators import ShownOnly
from testbed.estimators.propensities import Auto
from testbed.models import MF, Model
from testbed.models.shifted import ShiftedMF

PLAIN_MF = MF(estimator=ShownOnly(), link="identity", label="Plain MF")


def with_trivial_rivals(models: list[Model]) -> list[Model]:
    """Add plain MF, and for each propensity in use that same model shifted by it, unless they are listed."""
    shifted = [model.needs().propensity for model in models if isinstance(model, ShiftedMF)]
    in_use = dict.fromkeys(model.needs().propensity for model in models)
    propensities = [each for each in in_use if each] or [Auto()]
    listed = [model for model in models if type(model) is MF and type(model.estimator) is ShownOnly]
    plain = listed[0] if listed else PLAIN_MF
    added: list[Model] = [] if listed else [plain]
    given = (plain.model_fields_set | {"loss", "link"}) - {"estimator", "label"}
    options = {name: getattr(plain, name) for name in given}
    for propensity in (each for each in propensities if each not in shifted):
        label = "Shifted MF" + ("" if propensity == Auto() else f", {propensity.name}")
        added.append(ShiftedMF(**options, propensity=propensity, label=label))
    for model in added:
        taken = {each.name for each in models}
        label = next(name for number in range(len(taken) + 1) if (name := model.name + "′" * number) not in taken)
        models = [*models, model.model_copy(update={"label": label})]
    return models
