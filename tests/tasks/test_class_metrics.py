"""Any metric of the classes can be the score, and each equals scikit-learn's."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sklearn

import pointsea
from pointsea import InputError
from pointsea.api.sweeps import plan
from pointsea.data.about import About
from pointsea.data.batch import Batch
from pointsea.records.details import DETAILS, Details
from pointsea.tasks.classification import Classification
from pointsea.tasks.parts import Parts
from pointsea.tasks.scenes import Scenes
from pointsea.training.tally import Tally
from tests.helpers import run_here, tiny_spec, write_scenes
from tests.tasks.uneven import write_uneven

NAMES = ["a", "b/c", "d", "e"]
ABOUT = About(classes=NAMES, point_classes=NAMES, parts=[[0, 1, 2, 3]])
SCORERS = {
    "precision": sklearn.precision_score,
    "recall": sklearn.recall_score,
    "f1": sklearn.f1_score,
    "iou": sklearn.jaccard_score,
}


def tally_of(task, truth, probabilities):
    """Count the rows in two batches, as clouds of one point each."""
    tally = Tally(task(ABOUT))
    for rows in np.array_split(np.arange(len(truth)), 2):
        labels = torch.from_numpy(truth[rows])
        categories = torch.zeros_like(labels) if task.framing.per_point else labels
        batch = Batch(torch.zeros(len(rows), 3), tuple(range(len(rows) + 1)), categories, labels)
        tally.add(torch.from_numpy(probabilities[rows]), batch)
    return tally


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
@pytest.mark.parametrize("task", [Classification, Parts, Scenes])
@pytest.mark.parametrize("classes", [2, 3, 4])  # with fewer than four, some that are predicted are never true
def test_the_metrics_equal_scikit_learns(task, classes):
    random = np.random.default_rng(classes)
    truth = np.concatenate([np.arange(-1, classes), random.integers(-1, classes, 60)])
    probabilities = random.dirichlet([1, 0.01, 1, 1], len(truth))  # the second class is never predicted
    tally = tally_of(task, truth, probabilities)
    truth, predicted, occurring = truth[truth >= 0], probabilities.argmax(1)[truth >= 0], range(classes)
    balanced = sklearn.balanced_accuracy_score(truth, predicted)
    expected = {"accuracy": sklearn.accuracy_score(truth, predicted), "class_accuracy": balanced}
    expected["balanced_accuracy"] = balanced
    for name, scorer in SCORERS.items():
        by_class = scorer(truth, predicted, labels=occurring, average=None, zero_division=0)
        expected |= {f"{name}/{NAMES[label]}": by_class[label] for label in occurring}
        expected |= {f"{name}/{absent}": None for absent in NAMES[classes:]}
        expected[name.replace("iou", "miou")] = scorer(
            truth, predicted, labels=occurring, average="macro", zero_division=0
        )
    assert {name: tally.metric(name) for name in expected} == pytest.approx(expected)


@given(st.integers(0, 2**32), st.integers(2, 4))
def test_auc_equals_scikit_learns_even_with_ties(seed, classes):
    random = np.random.default_rng(seed)
    truth = np.concatenate([np.arange(-1, classes), random.integers(-1, classes, 20)])
    probabilities = np.pad(random.multinomial(8, [1 / classes] * classes, len(truth)) / 8, ((0, 0), (0, 4 - classes)))
    tally = tally_of(Classification, truth, probabilities)
    truth, probabilities = truth[truth >= 0], probabilities[truth >= 0, :classes]
    expected = sklearn.roc_auc_score(truth, probabilities[:, 1] if classes == 2 else probabilities, multi_class="ovr")
    assert tally.metric("auc") == pytest.approx(expected)


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    return write_uneven(tmp_path_factory.mktemp("uneven"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metric": "f2"}, "metric 'f2'"),
        ({"metric": "f1/rods"}, "class in metric 'rods'.*rod"),
        ({"metric": "accuracy/rod"}, "score of one class 'accuracy'"),
        ({"metric": "f1", "task": "retrieval"}, "metric 'f1'"),
    ],
)
def test_a_wrong_metric_is_refused_before_anything_trains(settings, message, uneven):
    with pytest.raises(InputError, match=message):
        plan(tiny_spec(uneven, settings), None, None)


def test_a_sweep_has_one_metric(uneven):
    with pytest.raises(InputError, match="metric is the same for a whole sweep"):
        plan(tiny_spec(uneven, space={"metric": ["f1", "auc"]}), None, None)


def test_a_class_that_validation_lacks_cannot_choose_among_configs(tmp_path):
    for split in ("train", "val"):
        write_uneven(tmp_path / split, rods=4 if split == "train" else 0, seed=len(split))
    with pytest.raises(InputError, match="none has the class rod"):
        plan(tiny_spec(tmp_path, {"metric": "f1/rod"}, space={"retrain.k": [3, 4]}), None, None)


def test_one_classs_score_drives_a_trial_and_its_details_agree_with_predict(uneven, tmp_path):
    sweep = run_here(tiny_spec(uneven, {"metric": "auc/rod", "genotype": "dgcnn", "rotation": "any"}), tmp_path)
    (trial,) = sweep.trials()
    scores, details = trial.run.result.scores, sweep.store.load(f"{trial.folder}/{DETAILS}", Details)
    assert list(sweep.manifest.metrics) == ["auc/rod", "accuracy", "class_accuracy", "f1", "auc"]
    assert {tuple(each.metrics) for each in scores.values()} == {tuple(sweep.manifest.metrics)}
    assert trial.run.epochs[-1].val_score == scores["val"].metrics["auc/rod"]
    for split in ("val", "test"):
        clouds = details.splits[split].clouds
        predicted = pointsea.load_model(tmp_path).predict([uneven / file for file in clouds.files], probabilities=True)
        assert [details.classes[label] for label in clouds.truth] == [file.split("/")[0] for file in clouds.files]
        assert [details.classes[label] for label in clouds.predicted] == predicted["class"].tolist()
        assert clouds.confidence == pytest.approx(predicted["confidence"], abs=1e-5)
        assert details.confusion(split).tolist() == sklearn.confusion_matrix(clouds.truth, clouds.predicted).tolist()
        expected = sklearn.roc_auc_score(clouds.truth, predicted["probabilities"][:, 1])
        assert scores[split].metrics["auc/rod"] == pytest.approx(expected)


@pytest.mark.parametrize("task", ["scenes", "parts"])
def test_a_class_of_points_can_be_the_score(task, tmp_path):
    settings = {"task": task, "metric": "iou/6", "genotype": "dgcnn", "retrain.points": 128, "retrain.epochs": 1}
    sweep = run_here(tiny_spec(write_scenes(tmp_path / "data", "ply"), settings), tmp_path / "out")
    (trial,) = sweep.trials()
    details = sweep.store.load(f"{trial.folder}/{DETAILS}", Details)
    assert sweep.score_name == "iou/6"
    assert trial.run.result.scores["test"].metrics["iou/6"] == details.by_class("test")["6"]["iou"]
    (example,) = details.splits["test"].examples
    assert (tmp_path / "data" / example.name).exists()
    # This scan is so small that the example has all of its points. The roof is above the ground.
    assert sklearn.confusion_matrix(example.truth, example.predicted).tolist() == details.confusion("test").tolist()
    heights, truth = np.array(example.xyz)[:, 2], np.array(example.truth)
    assert heights[truth == 1].min() > heights[truth == 0].max()
