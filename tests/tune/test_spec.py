"""Reading a spec, and the one clear message that a wrong one gets."""

import pytest

from pointsea import InputError
from pointsea.api.sweeps import plan
from pointsea.tune.spec_file import built_ins, read_spec
from tests.helpers import cli

SPEC = """\
preset: cpu
settings:
  retrain.lr: 1e-3
  search: {epochs: 2}
space:
  search.epsilon: {low: 0, high: 1}
  retrain:
    k: [8, 12.0, "20", 8]
samples: 3
"""


@pytest.mark.parametrize("name", built_ins())
def test_built_ins_are_valid(name):
    form = name.rpartition("-")[2]
    assert read_spec(name).spec.preset == {"quickstart": "cpu", "staged": "fast"}.get(form, form)


def test_a_bare_name_follows_the_preset():
    assert (read_spec("table8").name, read_spec("table8", {"preset": "paper"}).name) == ("table8-cpu", "table8-paper")


def test_the_paper_preset_is_as_published():
    settings = read_spec("modelnet40-paper").spec.resolve({})
    search, retrain = settings.search, settings.retrain
    assert search.cells == 2
    assert search.width == 32
    assert search.k == 9
    assert search.epochs == 50
    assert search.batch == 16
    assert search.epsilon == 0.5
    assert search.optimizer == "sgd"
    assert search.lr == 5e-3
    assert search.min_lr == 1e-4
    assert search.momentum == 0.9
    assert search.weight_decay == 3e-4
    assert search.arch_lr == 3e-4
    assert search.arch_weight_decay == 1e-3
    assert search.arch_warmup == 0
    assert search.dataset == "modelnet10"
    assert (retrain.cells, retrain.width, retrain.k, retrain.epochs, retrain.batch) == (6, 128, 20, 400, 128)
    assert retrain.optimizer == "adam"
    assert retrain.lr == 1e-3
    assert retrain.min_lr == 1e-5
    assert retrain.weight_decay == 1e-4
    assert retrain.votes == 10


@pytest.mark.parametrize(
    "content",
    [
        SPEC.encode(),
        SPEC.replace("\n", " \r\n").encode("utf-8-sig"),
        SPEC.encode("utf-16"),
        f"---\n# ε\n{SPEC}ablate:\n".encode(),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    (tmp_path / "My Sweep.YML").write_bytes(content)
    spec = read_spec(tmp_path / "My Sweep.YML").spec
    assert (spec.settings["retrain.lr"], spec.settings["search.epochs"], spec.samples) == (0.001, 2, 3)
    assert spec.space["retrain.k"].choices == [8, 12, 20]
    assert repr(spec.space["search.epsilon"].high) == "1.0"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sample: 3", "unknown key 'sample': did you mean 'samples'"),
        ("settings: {retrain.epoch: 3}", "did you mean 'retrain.epochs'"),
        ("settings: {cells: 3}", "did you mean 'retrain.cells' or 'search.cells'"),
        ("retrain.k: 3", "belongs under settings"),
        ("space: {search.epsilom: [0.1]}", "did you mean 'search.epsilon'"),
        ("space: {search.epsilon: {lo: 0, high: 1}}", "did you mean"),
        ("resources: {gpu: 1}", "did you mean 'gpus'"),
        ("preset: papr", "did you mean 'paper'"),
        ("datasets: [modelnet1]", "did you mean 'modelnet10'"),
        ("datasets: [modelnet10]", "needs --data modelnet10=FOLDER"),
        ("{datasets: [modelnet10], data: {modelnet10: nowhere}}", "nowhere does not exist"),
        ("{datasets: [modelnet10], data: {modelnet10: .}}", "holds no ModelNet"),
        ("settings: {retrain.k: 200}", r"k \(200\) is above the number of points \(128\)"),
        ("space: {retrain.k: {low: 4, high: 200}}", "above the number of points"),
        ("space: {retrain.k: [4, 20], retrain.points: [64, 16]}", r"k \(20\) is above the number of points \(16\)"),
        ("ablate: {search.levels: [2, 4]}", "search.levels.*less than or equal to 3, not 4"),
        ("{settings: {method: pids, genotype: dgcnn}}", "belongs to the method pointseanet"),
        ("methods: {pids: 3}", "pids must hold settings"),
        ("settings: {search.epsilon: 1.5}", "search.epsilon.*not 1.5"),
        ("settings: {retrain.lr: .nan}", "finite"),
        ("settings: {retrain.epochs: true}", "expected int"),
        ("settings: {search.associations: [e1, e7]}", "not 'e7'"),
        ("settings: {genotype: dgcn}", "did you mean 'dgcnn'"),
        ("settings: {genotype: spec.yaml}", "is not a genotype"),
        ("settings: {task: party}", "unknown task"),
        ("settings: {retrain.k: 8, retrain: {k: 9}}", "given twice"),
        ("space: {search.epsilon: {low: 1, high: 0}}", "must be below"),
        ("space: {retrain.lr: {low: 0, high: 1, log: true}}", "start above 0"),
        ("space: {retrain.k: {low: 1.5, high: 9}}", "whole numbers"),
        ("space: {retrain.k: []}", "at least one choice"),
        ("{space: {search.epsilon: {low: 0, high: 1}}, sampler: grid}", "a grid needs"),
        ("{space: {retrain.k: [4, 5]}, try_first: [{retrain.k: 6}]}", "not in the space"),
        ("{space: {retrain.k: [4, 5]}, settings: {retrain.refit: true}}", "no score to choose"),
        ("{ablate: {retrain.k: [4]}, prune: true}", "cannot go with"),
        ("seeds: [1, 1]", "twice"),
        ("seeds: 3", r"such as \[0, 1, 2\]"),
        ("samples: 1\nsamples: 2", "line 2.*duplicate key"),
        ("space:\n\tretrain.k: [1]", "line 2: not valid YAML"),
        ("- a", "keys and values"),
        ("settings: &loop {retrain: *loop}", "more than"),
        ("seeds: !!python/object/apply:os.getpid []", "not valid YAML"),
    ],
)
def test_a_wrong_spec_gets_one_clear_message(tmp_path, text, message):
    (tmp_path / "spec.yaml").write_text(text)
    with pytest.raises(InputError, match=message) as caught:
        plan(tmp_path / "spec.yaml", None, None)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["quickstart", "--set", "retrain.k=999"], "above the number of points"),
        (["quickstart", "--set", "retrain.k"], "KEY=VALUE"),
        (["quikstart"], "did you mean 'quickstart'"),
        (["modelnet10-cpu", "--data", "nowhere"], "nowhere does not exist"),
    ],
)
@pytest.mark.slow
def test_the_command_exits_2_and_writes_nothing(tmp_path, arguments, message):
    done = cli("sweep", *arguments, "--out", "out", expect=2, cwd=tmp_path)
    assert done.stderr.count("\n") == 1
    assert message in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_set_reaches_settings_keys_and_sections():
    changes = {
        "retrain.k": 7,
        "seeds": [3, 4],
        "resources.gpus": 0.5,
        "space.search.k": [3, 4],
        "search": {"epochs": 9},
    }
    spec = read_spec("quickstart", changes).spec
    assert list(spec.space) == ["search.epsilon", "retrain.cells", "search.k"]  # a set value is no longer explored
    assert spec.settings["retrain.k"] == 7
    assert spec.settings["search.epochs"] == 9
    assert spec.seeds == [3, 4]
    assert spec.resources.gpus == 0.5


@pytest.mark.parametrize(("preset", "file"), [("paper", "table9-paper"), ("tiny", "table9-cpu")])
def test_a_bare_name_takes_any_preset(preset, file):
    named = read_spec("table9", {"preset": preset})
    assert (named.name, named.spec.preset) == (file, preset)
