"""One point of a scenario: its source, and a section for each study."""

from collections.abc import Iterator
from functools import cache, cached_property
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, create_model, model_validator

from testbed.core.errors import InputError
from testbed.core.kinds import Label, Options, mistake, refuse
from testbed.core.seeds import Seed
from testbed.protocols.model_inputs import NO_PROPENSITIES
from testbed.protocols.options import Data
from testbed.protocols.source import Source
from testbed.scenario.report_options import ReportOptions
from testbed.studies.base import Mistake, Study
from testbed.studies.registry import STUDIES, sections
from testbed.worlds.observed_relevance import ObservedRelevance
from testbed.worlds.recipes import Recipe, Synthetic

MAX_WORLDS = 1000
NEEDS_THETA = (
    "This needs θ, which cannot describe `exposure.traffic`. Remove that, or write the log with `testbed export` and "
    "give it as `data`."
)


class Scenario(Options):
    name: Label = "scenario"
    """The report's title and its folder's name; by default the file's name."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Every random stream derives from this."""
    world_seed: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    """Makes θ and γ, by default from `seed`. Set it to keep the world while `seed` redraws the clicks."""
    worlds: Annotated[int, Field(ge=1, le=MAX_WORLDS)] = 1
    """Repeat every study in this many random worlds, and pool."""
    world: Recipe | None = None
    """Known θ and γ; the default `synthetic` world unless there is `data`."""
    data: Data | None = None
    """Real data, in place of a world."""
    report: ReportOptions | None = ReportOptions()
    """Whom the findings are about, and the form of the figures."""
    sweep: dict[str, Any] = {}
    """Keys, each with the values to try; several keys make a grid."""
    started_in: str | None = None
    """Written into `diagnosis.yaml`: where relative paths start, for as long as the file is in a run's folder."""

    @cached_property
    def source(self) -> Source:
        origin = self.data or self.world or Synthetic()
        if self.data and any(study.reads_requests for study in self._sections()):
            origin = self.data.model_copy(update={"keep_requests": True})
        world_seed = self.seed if self.world_seed is None else self.world_seed
        return Source.model_construct(origin=origin, world_seed=world_seed, click_seed=self.seed)

    def _sections(self) -> list[Study]:
        return [study for name in sections() if (study := getattr(self, name))]

    @property
    def sources(self) -> list[Source]:
        """There is one source for each world. The first is that of a scenario without `worlds`."""
        seeds = (Seed(self.seed).generator("worlds", index).integers(2**63).item() for index in range(1, self.worlds))
        return [
            self.source,
            *(self.source.model_copy(update={"world_seed": seed, "click_seed": seed}) for seed in seeds),
        ]

    @cached_property
    def studies(self) -> dict[str, Study]:
        """These are the studies that this point runs, each completed from the source."""
        found = {}
        for name, study in STUDIES.items():
            chosen = getattr(self, name) if study.has_section else study.applies_to(self.source) and study()
            if chosen:
                found[name] = chosen.completed(self.source)
        return found

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        refuse([mistake(*found) for found in self._mistakes()])
        return self

    def _mistakes(self) -> Iterator[Mistake]:
        if self.worlds > 1 and not isinstance(self.source.origin, Synthetic):
            yield ("worlds",), "Only a `synthetic` world is drawn at random; this one would repeat. Remove the key."
        elif self.worlds > 1 and isinstance(getattr(self.world, "relevance", None), ObservedRelevance):
            yield ("worlds",), "A file gives one γ, which would repeat. Remove the key, and raise `replications`."
        if self.world_seed is not None and (self.worlds > 1 or self.data):
            yield (
                ("worlds" if self.worlds > 1 else "data",),
                "A built world, or `world_seed`, fixes one world. Remove one.",
            )
        if self.data:
            if self.world:
                yield ("data",), "Give either `world` or `data`, not both."
            if not any(study.reads_requests for study in self._sections()):
                for key in self.data.keys_for_requests:
                    yield ("data", *key.split(".")), "Only the valuing of rankers reads this. Remove it."
                    return
            try:
                loaded = self.source.dataset
            except InputError as error:
                yield ("data",), str(error)
                return
            if self.data.propensity.random_share:
                kind = self.data.propensity.kind
                yield ("data", "propensity"), f"This key weights held-out clicks. Give `{kind}` to a model."
                return
            if loaded.lacks(self.data.propensity) and loaded.test_theta is None:
                yield ("data", "propensity"), NO_PROPENSITIES
                return
        for name in sections():
            if not (study := getattr(self, name)):
                continue
            if self.world and self.world._has_traffic and not study.plays_traffic:
                yield (name,), NEEDS_THETA
            elif self.data and self.source.dataset.serves_only_rankers and not study.reads_requests:
                yield (name,), "A log with weights, or without users, can only value rankers. Remove this section."
            else:
                yield from (((name, *place), text) for place, text in study.mistakes(self.source))


def schema() -> type[Scenario]:
    return _with_sections(tuple(sections().items()))


@cache
def _with_sections(studies: tuple[tuple[str, type[Study]], ...]) -> type[Scenario]:
    def switched(section: Any) -> Any:
        """A heading with nothing under it asks for the defaults, and `false` turns the section off."""
        if section is False:
            return None
        return {} if section is None or section is True else section

    fields: dict[str, Any] = {
        name: (Annotated[study | None, BeforeValidator(switched)], Field(None, description=study.summary()))
        for name, study in studies
    }
    return create_model("Scenario", __base__=Scenario, **fields)
