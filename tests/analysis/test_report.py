"""What the report says, and in which order."""

import base64
import shlex
import shutil
from statistics import fmean

import pytest

import pointsea
from pointsea.analysis.report_answer import _without_secrets
from tests.analysis.made_up import CLASSES
from tests.analysis.test_folds import aneurysm_f1
from tests.analysis.test_scores import edit_records
from tests.analysis.test_tables import Page
from tests.helpers import TINY, invent_sweep, tiny_spec, write_scenes


def read_report(folders, file, **options):
    """Return the page, its text, and the text of its pictures."""
    pointsea.report(folders, file, **options)
    page = Page(file.read_text())
    pictures = [base64.b64decode(link.partition(",")[2]).decode() for link in page.links if "svg" in link[:20]]
    return page, " ".join(" ".join(page.texts).split()), " ".join(pictures)


def test_the_report_opens_with_the_answer_and_keeps_names_as_text(folded, tmp_path):
    page, text, pictures = read_report(folded.folder, tmp_path / "report.html")
    pooled = fmean(aneurysm_f1(*folded.joined(1, seed)) for seed in (0, 1))
    truth, predicted = folded.joined(1)
    in_order = [
        "Config 1 is the best of 2 on validation. retrain.k=3",
        "f1/aneurysm on clouds, 3 folds by patient, mean of 2 seeds Validation, %",
        f"Test, % {100 * pooled:.2f} ±",
        f"Never predicted rightly: class {CLASSES[0]}",
        "latency (ms) 2.50",
        "the ensemble of the 3 folds",
        f"pointsea predict {shlex.quote(str(folded.folder))} FILES",
        "Validation Test params (M) latency (ms) retrain.k Config 1 chosen, Pareto front",
        "Class Precision Recall F1 IoU Support",
        f"Misclassified files: {(truth != predicted).sum()},",
        "<i>",
    ]
    for expected in in_order:
        assert expected in text
        text = text.partition(expected)[2]
    assert "b" not in page.tags
    for expected in ("Pareto front in blue", "Confusion on test", "&lt;b&gt;never"):
        assert expected in pictures


@pytest.mark.slow
def test_a_report_needs_neither_details_nor_models(folded, tmp_path):
    folder = shutil.copytree(folded.folder, tmp_path / "copy")
    for file in (*folder.glob("trials/*/*/model.safetensors"), *folder.glob("trials/*/*/details.json")):
        file.write_text("{")
    _, text, pictures = read_report(folder, tmp_path / "report.html")
    assert "Its file is missing or damaged" in text
    assert "Confusion on test" in pictures
    assert "Misclassified" not in text


@pytest.mark.slow
def test_the_report_says_which_searches_found_the_same_genotype(clouds, tmp_path):
    invent_sweep(tiny_spec(clouds, ablate={"search.k": [2, 3], "retrain.k": [2]}), tmp_path, lambda job: 0.5)
    assert "All 3 searches found the same genotype." in read_report(tmp_path, tmp_path / "report.html")[1]
    edit_records(tmp_path, "trials/0001*", lambda run: run["genotype"]["convs"][0].update(aggregation="other"))
    text = read_report(tmp_path, tmp_path / "report.html")[1]
    assert "The 3 searches found 2 different genotypes" in text
    assert "2 searches found this genotype" in text


@pytest.mark.slow
def test_points_are_drawn_beside_their_truth_and_a_refit_is_not_said_to_be_chosen(tmp_path):
    overrides = TINY | {"retrain.refit": True, "retrain.epochs": 1, "retrain.votes": 1, "voxel": 1}
    data = write_scenes(tmp_path / "data", "npz")
    pointsea.train("own", tmp_path / "run", data=data, genotype="pointwise-cnn", overrides=overrides, quiet=True)
    _, text, pictures = read_report(tmp_path / "run", tmp_path / "report.html")
    assert "trained on the validation samples too" in text
    assert "on validation" not in text.lower()
    for title in (">Truth<", ">Prediction<", ">Wrong: "):
        assert title in pictures


def test_the_report_holds_no_credentials():
    assert _without_secrets("s3://key:se/cr@et@bucket/run?endpoint_override=host") == "s3://bucket/run"
    assert _without_secrets("/home/me@work/run?") == "/home/me@work/run?"
