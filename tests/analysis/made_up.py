"""Sweeps over a label table whose trials' predictions are made up, so that scikit-learn can check the tables."""

import csv
from dataclasses import dataclass, field

import numpy as np
from sklearn.metrics import roc_auc_score

from pointsea.confusion import class_totals, confusion_matrix, score_of_totals
from pointsea.records.attempt import Attempt
from pointsea.records.details import DETAILS, CloudPredictions, Details, SplitDetails
from pointsea.records.schema import Epoch, Result, Run, Scores
from pointsea.records.sweep import MODEL, trial_folder
from pointsea.spaces.pointseanet.space import POINTSEANET
from pointsea.training import tensor_file
from tests.helpers import scheduled, tiny_spec

CLASSES = ["<b>never</b>", "aneurysm", "vessel"]


def write_table(folder):
    """Write 60 clouds of 20 patients, and their label table."""
    folder.mkdir()
    random, rows = np.random.default_rng(0), [["file", "class", "patient"]]
    for number in range(60):
        np.save(folder / f"{number}.npy", random.normal(size=(20, 3)))
        rows.append([f"{number}.npy", CLASSES[number % 3], number // 3])
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder


@dataclass
class MadeUp:
    """A made-up sweep's folder, and the (truth, predicted, probabilities) of each (config, seed, split) by fold."""

    folder: object
    predictions: dict = field(default_factory=dict)

    def joined(self, config, seed=0, split="test"):
        """Return the truth and the predictions of all folds together."""
        return [np.concatenate(column) for column in zip(*self.predictions[config, seed, split], strict=True)][:2]


def _predict(random, size, skill):
    """Return made-up truths, predictions and probabilities. The first class is never predicted."""
    truth = np.concatenate([[0, 1, 2], random.choice(3, size, p=[0.1, 0.3, 0.6])])
    weights = np.exp(random.normal(size=(len(truth), 3)) + skill * np.eye(3)[truth]) * [1e-9, 1, 1]
    return truth, weights.argmax(1), weights / weights.sum(1, keepdims=True)


def _record(metrics, truth, predicted, probabilities):
    matrix = confusion_matrix(truth, predicted, 3)
    values = {name: score_of_totals(class_totals(matrix), name, CLASSES) for name in metrics if name != "auc"}
    values["auc"] = roc_auc_score(truth, probabilities, multi_class="ovr")
    files = [f"<i>{number}.npy" for number in range(len(truth))]
    clouds = CloudPredictions(files=files, truth=truth, predicted=predicted, confidence=probabilities.max(1))
    cells = [(row, column, matrix[row, column]) for row, column in np.argwhere(matrix)]
    scores = Scores(metrics=values, counts=matrix.tolist(), class_totals=class_totals(matrix).tolist())
    return scores, SplitDetails(confusion=cells, clouds=clouds)


def make_up(data, folder, clouds=40, **keys):
    """Make up a sweep of three folds by patient, with about so many clouds in each split.

    Config 0 is worse than the others on validation, and better on test.
    """
    settings = {"genotype": "fixed", "metric": "f1/aneurysm"}
    made, random = MadeUp(folder), np.random.default_rng(0)
    with scheduled(tiny_spec(data, settings, **{"folds": 3, "group": "patient"} | keys), folder) as schedule:
        sweep = schedule.sweep
        while job := schedule.next_job(slots=1):
            config, scores, splits = int(job.plan.id[:4]), {}, {}
            for split, skill in (("val", 3 * min(config, 1)), ("test", 1 - min(config, 1))):
                drawn = _predict(random, random.integers(clouds // 2, clouds * 3 // 2), skill)
                made.predictions.setdefault((config, job.plan.seed, split), []).append(drawn)
                scores[split], splits[split] = _record(sweep.manifest.metrics, *drawn)
            scores["test_voted"] = scores["test"]
            run = Run(
                state="complete",
                trial=job.plan.id,
                settings=job.settings,
                genotype=POINTSEANET.named_genotypes["fixed"],
                epochs=[Epoch(epoch=1, loss=1, seconds=1, val_score=0.5)],
                result=Result(params=1000 * (config + 1), macs=1000, latency=0.00125 * (config + 1), scores=scores),
            )
            attempt = Attempt(sweep.store, trial_folder(job.plan.id), run)
            attempt.write(DETAILS, Details(classes=CLASSES, splits=splits).model_dump_json().encode())
            attempt.write(MODEL, tensor_file.dump({"classes": CLASSES}))
            schedule.on_exit(job.id)
    return made
