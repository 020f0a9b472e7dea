"""How settings declare what depends on them, and that each is described."""

from typing import Annotated

import pytest

from pointsea import registry
from pointsea.settings import (
    Added,
    RetrainRecipe,
    SearchRecipe,
    Settings,
    UsedByRandomGenotype,
    UsedFrom,
    _fields,
    flatten,
)

RECIPE = {"points": 16, "epochs": 1, "batch": 2, "optimizer": "adam", "lr": 0.01}


class Search(SearchRecipe):
    undeclared: int = 0
    of_second: Annotated[int, UsedFrom("second"), UsedByRandomGenotype] = 0
    of_conclusion: Annotated[int, UsedFrom("search")] = 0


class Retrain(RetrainRecipe):
    undeclared: int = 0
    of_second: Annotated[int, UsedFrom("second")] = 0


class TwoRounds(Settings):
    search_rounds = ("first", "second")

    undeclared: int = 0
    search: Search
    retrain: Retrain


def build(model=TwoRounds, **changes):
    return model.from_flat(flatten({"search": RECIPE, "retrain": RECIPE}) | changes)


def stages_that_depend_on(settings, key):
    used = {name: settings.of_round(name) for name in settings.search_rounds} | {"search": settings.of_search()}
    return [stage for stage, keys in used.items() if key in keys]


@pytest.mark.parametrize(
    ("key", "stages"),
    [
        ("undeclared", ["first", "second", "search"]),
        ("search.undeclared", ["first", "second", "search"]),
        ("search.of_second", ["second", "search"]),
        ("search.of_conclusion", ["search"]),
        ("retrain.of_second", ["second", "search"]),  # its own declaration comes before its section's
        ("retrain.undeclared", []),  # the section keeps its declaration when a subclass narrows its type
    ],
)
def test_a_setting_matters_from_the_stage_that_it_declares(key, stages):
    assert stages_that_depend_on(build(), key) == stages


def test_a_subclass_may_declare_that_the_search_uses_the_retraining():
    class TrainsCandidates(TwoRounds):
        retrain: Annotated[Retrain, UsedFrom("second")]

    assert stages_that_depend_on(build(TrainsCandidates), "retrain.lr") == ["second", "search"]
    assert stages_that_depend_on(build(TrainsCandidates), "retrain.votes") == []


def test_what_shapes_search_adds_matters_to_every_round():
    class Overriding(TwoRounds):
        def shapes_search(self, key):
            return True

    assert stages_that_depend_on(build(Overriding), "retrain.lr") == ["first", "second", "search"]
    released = {key: value for key, value in build(Overriding).applicable().items() if key not in Overriding.added()}
    assert build(Overriding).of_search() == released
    changed = build(Overriding, **{"retrain.init": "model"})
    assert changed.of_search() == released | {"retrain.init": "model"}


@pytest.mark.parametrize(
    ("changes", "added"),
    [
        ({}, {}),
        ({"search.later": 0}, {}),
        ({"search.later": 1}, {"search.later": 1}),
        ({"search.later": 1, "genotype": "random"}, {}),  # it has no effect on such a trial
    ],
)
def test_an_added_setting_is_in_a_searchs_id_only_if_it_changes_something(changes, added):
    class LaterSearch(Search):
        later: Annotated[int, Added] = 0

    class Later(TwoRounds):
        search: LaterSearch

    released, later = build(genotype=changes.get("genotype")), build(Later, **changes)
    assert Later.added() == TwoRounds.added() | {"search.later"}
    assert later.of_search() == released.of_search() | added
    assert later.of_round("first") == released.of_round("first") | added


def test_a_misspelt_stage_is_refused():
    with pytest.raises(TypeError, match=r"extra is UsedFrom\('secnod'\), but the stages of Misspelt are \('first'"):

        class Misspelt(TwoRounds):
            extra: Annotated[int, UsedFrom("secnod")] = 0

    with pytest.raises(ValueError, match="secnod"):
        build().of_round("secnod")


@pytest.mark.parametrize(("genotype", "applying"), [("random", ["search.of_second"]), ("given", [])])
def test_without_a_search_only_the_settings_of_a_random_genotype_apply(genotype, applying):
    settings = build(genotype=genotype)
    assert [key for key in settings.flat() if key.startswith("search.") and settings.applies(key)] == applying


@pytest.mark.parametrize("method", ["pointseanet", "pids"])
def test_every_built_in_setting_has_a_description(method):
    fields = _fields(registry.load("space", method).settings)
    assert len(fields) > 50
    assert [key for key, field in fields.items() if not (field.description or "").endswith(".")] == []
