"""Which settings are said to matter. All scores here are synthetic."""

import numpy as np
import pytest
import scipy.stats

from pointsea.analysis.effects import Effect, effects, findings

SETTINGS = ["rotation", "lr", "mirror", "k"]


def drawn(random):
    rotation, k = str(random.choice(["none", "upright", "any"])), int(random.choice([4, 8, 12]))
    return {"rotation": rotation, "lr": random.random(), "mirror": bool(random.integers(2)), "k": k}


def mattering(found):
    return {setting for setting, effect in found.items() if effect.p_holm is not None and effect.p_holm < 0.05}


def test_one_choice_is_tested_as_an_analysis_of_variance_on_ranks():
    random = np.random.default_rng(0)
    points, scores = [drawn(random) for _ in range(30)], random.normal(size=30)
    ranks, names = scipy.stats.rankdata(scores), np.array([point["rotation"] for point in points])
    expected = scipy.stats.f_oneway(*(ranks[names == name] for name in set(names))).pvalue
    assert effects(points, list(scores), ["rotation"])["rotation"].p_holm == pytest.approx(expected)


def test_a_choice_and_a_peak_are_found():
    random = np.random.default_rng(0)
    points = [drawn(random) for _ in range(60)]
    scores = [(p["rotation"] == "any") - 6 * (p["lr"] - 0.5) ** 2 + 0.1 * random.normal() for p in points]
    found = effects(points, scores, SETTINGS)
    assert mattering(found) == {"rotation", "lr"}
    assert found["rotation"].best_value == "any"
    assert float(found["lr"].best_value) == pytest.approx(0.5, abs=0.15)
    text = " ".join(findings(found, 60).split())
    assert "rotation (best: any)" in text
    assert text.endswith("For the other 2, the evidence is too thin.")


def test_a_leaders_idle_settings_get_no_credit_for_its_score():
    random, leader, blamed = np.random.default_rng(0), {"rotation": "any", "lr": 0.9, "mirror": True, "k": 12}, 0
    for _ in range(40):
        near = [leader | {key: drawn(random)[key]} for key in random.choice(SETTINGS, 25)]
        points = [drawn(random) for _ in range(15)] + near
        found = mattering(effects(points, [(p["rotation"] == "any") + 0.2 * random.normal() for p in points], SETTINGS))
        assert "rotation" in found
        blamed += len(found) > 1
    assert blamed <= 4


def test_a_setting_is_judged_only_where_it_applies():
    random = np.random.default_rng(0)
    points = [{"genotype": None, "epsilon": random.random()} if n % 2 else {"genotype": "a"} for n in range(40)]
    scores = [point.get("epsilon", 0.5) + 0.05 * random.normal() for point in points]
    found = effects(points, scores, ["genotype", "epsilon", "never"])
    assert mattering(found) == {"epsilon"}
    assert found["never"] == Effect()


@pytest.mark.parametrize("scores", [[], [0.5] * 30, list(range(8))])
def test_few_or_equal_scores_are_too_thin(scores):
    random = np.random.default_rng(0)
    found = effects([drawn(random) for _ in scores], scores, SETTINGS)
    assert found == dict.fromkeys(SETTINGS, Effect())
    assert findings(found, len(scores)).startswith("The evidence is too thin")


def test_noise_is_told_from_nothing():
    assert "can be told from chance" in findings({"k": Effect(0.4, "8")}, 30)
