"""Each class's scores and the pooling of folds equal scikit-learn's, in the tables and in the terminal."""

import shutil
from statistics import fmean, stdev

import numpy as np
import pytest
from sklearn import metrics

import pointsea
from pointsea.cli import show
from pointsea.records.counts import pooled_metrics
from pointsea.records.schema import Scores
from pointsea.records.store import Store
from tests.analysis.made_up import CLASSES, make_up
from tests.analysis.test_scores import edit_records


def aneurysm_f1(truth, predicted, *_):
    return metrics.f1_score(truth == 1, predicted == 1)


@pytest.fixture(scope="module")
def tables(folded):
    return pointsea.tables(folded.folder)


def test_the_classes_and_predictions_of_a_trial(folded, tables):
    truth, predicted, probabilities = folded.predictions[1, 1, "test"][2]
    chosen = "trial == '0001-clouds-fold3-s1' and split == 'test' and fold == '3' and dataset == 'clouds'"
    classes, predictions = tables["classes"].query(chosen), tables["predictions"].query(chosen)
    assert classes["class"].tolist() == CLASSES
    expected = metrics.precision_recall_fscore_support(truth, predicted, average=None, zero_division=0)
    np.testing.assert_allclose(classes[["precision", "recall", "f1", "support"]].to_numpy(float).T, expected)
    np.testing.assert_allclose(classes["iou"], metrics.jaccard_score(truth, predicted, average=None))
    assert predictions["truth"].tolist() == [CLASSES[label] for label in truth]
    assert predictions["predicted"].tolist() == [CLASSES[label] for label in predicted]
    np.testing.assert_allclose(predictions["confidence"], probabilities.max(1))


def test_test_scores_are_pooled_and_the_others_are_means_over_folds(folded, tables):
    rows = tables["pooled"].query("config == 0 and seed == 1").set_index(["split", "metric"])
    tests, (truth, predicted) = folded.predictions[0, 1, "test"], folded.joined(0, 1)
    by_fold = [aneurysm_f1(*fold) for fold in tests]
    assert aneurysm_f1(truth, predicted) != pytest.approx(fmean(by_fold))  # or this test could not tell them apart
    expected = {
        ("test", "f1/aneurysm"): ("counts", aneurysm_f1(truth, predicted)),
        ("test_voted", "class_accuracy"): ("counts", metrics.balanced_accuracy_score(truth, predicted)),
        ("test", "recall/vessel"): ("counts", metrics.recall_score(truth == 2, predicted == 2)),
        ("test", "auc"): ("mean", fmean(metrics.roc_auc_score(t, p, multi_class="ovr") for t, _, p in tests)),
        ("val", "f1/aneurysm"): ("mean", fmean(aneurysm_f1(*fold) for fold in folded.predictions[0, 1, "val"])),
    }
    for key, (pooling, value) in expected.items():
        assert rows.loc[key, ["pooling", "value"]].tolist() == [pooling, pytest.approx(value)], key
    spread = rows.loc[("test", "f1/aneurysm"), ["folds", "fold_mean", "fold_std", "fold_min", "fold_max"]]
    assert spread.tolist() == pytest.approx([3, fmean(by_fold), stdev(by_fold), min(by_fold), max(by_fold)])


def test_a_config_averages_its_seeds_pooled_scores_and_is_chosen_on_validation(folded, tables):
    means = [fmean(aneurysm_f1(*folded.joined(config, seed)) for seed in (0, 1)) for config in (0, 1)]
    assert tables["configs"]["test_score"].tolist() == pytest.approx(means)
    rows = tables["ablations"].query("split == 'test' and metric == 'f1/aneurysm'")
    assert rows["mean"].tolist() == pytest.approx(means)
    assert rows["n"].tolist() == [2, 2]
    assert means[0] > means[1]
    assert tables["configs"]["best"].tolist() == [False, True]


def test_a_cross_validation_that_lacks_a_fold_has_no_score(folded, tmp_path):
    folder = shutil.copytree(folded.folder, tmp_path / "copy")
    shutil.rmtree(folder / "trials" / "0001-clouds-fold2-s0")
    tables = pointsea.tables(folder)
    assert tables["pooled"].query("config == 1 and seed == 0").empty
    rows = tables["ablations"].query("split == 'test' and metric == 'f1/aneurysm'")
    assert rows[["n", "missing"]].to_numpy().tolist() == [[2, 0], [1, 1]]
    assert tables["configs"]["best"].tolist() == [True, False]


def test_other_folds_of_the_same_data_are_another_dataset(folded, label_table, tmp_path):
    other = make_up(label_table, tmp_path, folds=2, group=None)
    datasets = pointsea.tables([folded.folder, other.folder])["pooled"]["dataset"]
    assert set(datasets) == {"clouds (3 folds by patient)", "clouds (2 folds)"}


@pytest.mark.parametrize(
    ("task", "counts", "expected"),
    [
        ("parts", [[[1, 2], [0, 0]], [[2, 2], [0.5, 1]]], {"instance_miou": 0.7, "class_miou": 0.625}),
        ("retrieval", [[[1, 2], [0, 0]], [[2, 2], [0.5, 1]]], {"map": 0.7}),
        ("normals", [[1, 2, 10], [1, 6, 30]], {"unoriented_error": 0.05, "oriented_error": 0.2}),
        ("a plug-in", [[1], [2]], {}),
    ],
)
def test_every_built_in_task_is_pooled_from_its_counts(task, counts, expected):
    assert pooled_metrics(task, [Scores(metrics={}, counts=each) for each in counts], []) == pytest.approx(expected)


def test_a_trial_of_the_first_release_has_classes_but_no_predictions(folded, tables, tmp_path):
    folder = shutil.copytree(folded.folder, tmp_path / "copy")
    edit_records(
        folder, "trials/*", lambda run: [each.pop("class_totals") for each in run["result"]["scores"].values()]
    )
    for file in folder.glob("trials/*/*/details.json"):
        file.unlink()
    old = pointsea.tables(folder)
    assert old["classes"].equals(tables["classes"])
    assert old["pooled"].equals(tables["pooled"])
    assert old["predictions"].empty


def test_status_shows_the_pooled_classes_after_reading_one_details_file(folded, capsys, monkeypatch):
    names, read = [], Store.read
    monkeypatch.setattr(Store, "read", lambda store, name: names.append(name) or read(store, name))
    now = pointsea.status(folded.folder)
    assert sum(name.endswith("details.json") for name in names) == 1
    assert (now.best_model, now.ensemble_size) == (str(folded.folder), 3)

    show.status(now)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    pooled = fmean(aneurysm_f1(*folded.joined(1, seed)) for seed in (0, 1))
    by_fold = np.mean([[aneurysm_f1(*fold) for fold in folded.predictions[1, seed, "test"]] for seed in (0, 1)], 0)
    (row,) = (line for line in lines if line.startswith("aneurysm "))
    assert f"{100 * pooled:.2f} ± {100 * stdev(by_fold):.2f}" in row
    assert "Never predicted rightly: class <b>never</b>" in lines
    assert "config settings state val test params (M) latency (ms)" in lines
    for words in ("those of auc are means", "the ensemble of the 3 folds"):
        assert words in " ".join(lines)


def test_of_many_classes_the_worst_are_shown(capsys):
    scores = {key: {"accuracy": 0.5} for key in ("scores", "voted", "rotated", "jittered", "dropped")}
    classes = {f"c{n}": dict.fromkeys(("precision", "recall", "f1", "iou"), (257 - n) / 300) for n in range(258)}
    about = {"dataset": "own", "synthetic": False, "split": "test", "samples": 1, "votes": 2}
    show.evaluation(about | scores | {"classes": {name: row | {"support": 5} for name, row in classes.items()}})
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines[-12:-2]] == [f"c{n}" for n in range(257, 247, -1)]
    assert lines[-2].startswith("These are the 10 worst of 258 classes.")
    assert lines[-1] == "Never predicted rightly: class c257"
