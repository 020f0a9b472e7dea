"""The ids of searches and rounds, which decide what is shared and where it is stored, never change by accident.

search_ids.json holds a digest of the ids for each built-in sweep and each preset. The digests date from before settings
declared their own stages. Replace one only when you mean to change that sweep or preset.
"""

import hashlib
import json
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import pytest

from pointsea import registry
from pointsea.tune.configs import make_config
from pointsea.tune.spec_file import built_ins, read_spec

RECORDED = Path(__file__).with_name("search_ids.json")
TASKS = ["classification", "retrieval", "parts", "scenes", "normals", "oriented-normals"]
# Between them, these take both sides of every condition under which a setting applies.
VARIANTS = {
    "pointseanet": [
        {},
        {"search.finalists": 1, "search.epsilon_greedy": False, "retrain.stem_stride": 2},
        {"search.finalists": 4, "search.stem_stride": 2, "search.max_cost": 40, "search.seed": 3},
        {"genotype": "random"},
        {"genotype": "random", "search.max_cost": 40, "search.first_pair": "e2"},
        {"genotype": "dgcnn"},
    ],
    "pids": [
        {},
        {"search.folds": 3, "search.max_macs": 10**7, "search.finalists": 1},
        {"search.predictor": "none"},
        {"search.predictor": "none", "search.folds": 2, "search.max_latency": 0.1},
        {"genotype": "random", "search.max_params": 10**5, "search.max_macs": 10**7, "search.max_latency": 0.1},
        {"genotype": "pids-second-order", "search.max_params": 10**5},
    ],
}
PRESETS = [f"{method} {preset}" for method in VARIANTS for preset in registry.load("space", method).presets]


def specs_and_changes(name):
    if name not in PRESETS:
        spec = read_spec(name).spec
        return [(spec, changes) for changes in spec.probes()]
    method, preset = name.split()
    raw = {"datasets": ["shapes"], "preset": preset}
    specs = [read_spec(raw | {"settings": {"method": method, "task": task}}).spec for task in TASKS]
    return [(spec, changes) for spec in specs for changes in VARIANTS[method]]


def digest(name):
    """Hash each config's ids, and the settings that release 0.1.0 had, of which those that do not apply are None."""
    data, configs = defaultdict(lambda: SimpleNamespace(fingerprint="data", fold=None)), []
    for spec, changes in specs_and_changes(name):
        manifest = SimpleNamespace(data=data, datasets={dataset: dataset for dataset in spec.datasets})
        configs.append(make_config(spec, manifest, 0, changes))
    assert configs
    for config in configs:
        for key in registry.load("space", config.settings["method"]).settings.added():
            del config.settings[key]
    progress = {"refused", "rung", "final"}  # fields of a config that the release lacked, and that no id depends on
    dumped = json.dumps([config.model_dump(mode="json", exclude=progress) for config in configs], sort_keys=True)
    return hashlib.sha256(dumped.encode()).hexdigest()[:16]


@pytest.mark.parametrize("name", [*built_ins(), *PRESETS])
def test_ids_are_as_recorded(name):
    assert digest(name) == json.loads(RECORDED.read_text())[name]
