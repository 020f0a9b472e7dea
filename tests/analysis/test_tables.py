"""Merging, tables, export and the report, on made-up scores."""

import base64
import csv
import json
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import duckdb
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
import scipy.stats
from markdown_it import MarkdownIt
from tensorboardX.proto.event_pb2 import Event

import pointsea
from pointsea.analysis.schema import COLUMNS
from pointsea.spaces.pointseanet.space import POINTSEANET
from pointsea.tasks.classification import Classification
from pointsea.tune.spec_file import read_spec
from tests.helpers import invent_sweep, python, tiny_spec, write_hdf5

SCORES = {4: [0.80, 0.82, 0.81], 2: [0.70, 0.73, 0.70], 3: [0.81, 0.80, 0.85]}  # by k and seed; 4 is the base
HOSTILE = ["=1+1", "a_b<script>", r"[$x^2$] 50% #1 & | \input{y} ε 点"]


def by_k(job):
    return SCORES[job.settings["retrain.k"]][job.plan.seed]


def ablation(clouds, folder, outcome=by_k, **keys):
    return invent_sweep(
        tiny_spec(clouds, **{"ablate": {"retrain.k": [2, 3]}, "seeds": [0, 1, 2]} | keys), folder, outcome
    )


def accuracy(*folders, split="test"):
    table = pointsea.tables(folders)["ablations"]
    return table[(table["split"] == split) & (table["metric"] == "accuracy")]


def test_a_worked_table(clouds, tmp_path):
    table = accuracy(ablation(clouds, tmp_path)).set_index("value")
    low, high = (scipy.stats.ttest_rel(SCORES[k], SCORES[4]) for k in (2, 3))
    assert table["mean"].to_dict() == pytest.approx({"4": 0.81, "2": 0.71, "3": 0.82})
    assert table.loc["4", ["std", "n", "missing", "is_base"]].tolist() == [pytest.approx(0.01), 3, 0, True]
    assert table.loc["2", ["delta", "delta_ci_low", "delta_ci_high"]].tolist() == pytest.approx(
        [-0.1, *low.confidence_interval()]
    )
    assert table["p_holm"].dropna().to_dict() == pytest.approx({"2": 2 * low.pvalue, "3": high.pvalue})
    assert table["mean_rank"].to_dict() == {"3": 1, "4": 2, "2": 3}


def test_failed_and_unfinished_trials_are_missing_not_scores(clouds, tmp_path):
    def outcome(job):
        broken = {(2, 0): {"score": 0.0, "state": "failed", "error": "no"}}
        key = job.settings["retrain.k"], job.plan.seed
        return None if key[0] == 3 or key == (2, 1) else broken.get(key) or by_k(job)

    table = accuracy(ablation(clouds, tmp_path, outcome)).set_index("value")
    assert table.loc["2", ["mean", "n", "missing", "delta", "delta_n"]].tolist() == pytest.approx(
        [0.70, 1, 2, -0.11, 1]
    )
    assert table.loc["2", ["std", "ci_low", "p_holm", "mean_rank"]].isna().all()
    assert table.loc["3", "n"] == 0
    assert table.loc["3", "missing"] == 3
    assert pd.isna(table.loc["3", "mean"])
    pointsea.export(tmp_path, tmp_path / "out")
    assert "n=1, 2 missing" in (tmp_path / "out" / "ablations.md").read_text()


def test_no_trial_counts_twice(clouds, tmp_path):
    whole = ablation(clouds, tmp_path / "whole")
    copy = shutil.copytree(whole, tmp_path / "copy")
    assert len(pointsea.tables([whole, copy, whole])["trials"]) == 9
    early, late = (ablation(clouds, tmp_path / f"from{seeds[0]}", seeds=seeds) for seeds in ([0, 1], [1, 2]))
    assert pointsea.tables([early, late])["trials"]["duplicate"].sum() == 3
    columns = ["value", "mean", "std", "n", "missing", "p_holm"]
    pd.testing.assert_frame_equal(accuracy(early, late)[columns], accuracy(whole)[columns])


def test_folders_with_one_base_make_one_table_across_datasets(clouds, tmp_path):
    first = ablation(clouds, tmp_path / "a", datasets=["a"])
    second = ablation(clouds, tmp_path / "b", lambda job: 1 - by_k(job), datasets=["b"])
    third = ablation(clouds, tmp_path / "c", datasets=["a"], ablate={"control": {"dgcnn": {"genotype": "dgcnn"}}})
    table = accuracy(first, second, third)
    assert table["table"].nunique() == 1
    assert [list(table.loc[table["value"] == value, "dataset"]) for value in ("2", "dgcnn")] == [["a", "b"], ["a"]]
    assert set(table.loc[table["factor"] == "retrain.k", "mean_rank"]) == {2}


def test_confounded_trials_are_never_pooled(clouds, tmp_path):
    plain = ablation(clouds, tmp_path / "plain", seeds=[0])
    longer = ablation(clouds, tmp_path / "longer", seeds=[1], settings={"retrain.epochs": 3})
    other_data = ablation(write_hdf5(tmp_path / "data", train=40), tmp_path / "other", seeds=[2])
    table = accuracy(plain, longer, other_data)
    assert set(table["n"]) == {1}
    assert table["dataset"].nunique() == 2
    assert sorted(name.partition(" with ")[2] for name in table["table"].unique()) == [
        "retrain.epochs=2",
        "retrain.epochs=3",
    ]

    rows = [
        ablation(clouds, tmp_path / f"row{k}", seeds=[k - 2], ablate={"model": {"A": {"retrain.k": k}}}) for k in (2, 3)
    ]
    assert accuracy(*rows).set_index("value")["n"].to_dict() == {
        "(base)": 2,
        "A (retrain.k=2)": 1,
        "A (retrain.k=3)": 1,
    }


def test_two_genotype_files_of_one_name_are_never_pooled(clouds, tmp_path):
    for seed, name in enumerate(["dgcnn", "rs-cnn"]):
        (tmp_path / "best.json").write_text(json.dumps(POINTSEANET.named_genotypes[name]))
        invent_sweep(tiny_spec(clouds, {"genotype": str(tmp_path / "best.json")}, seeds=[seed]), tmp_path / name, by_k)
    assert accuracy(tmp_path / "dgcnn", tmp_path / "rs-cnn")["n"].tolist() == [1, 1]


def test_lower_is_better_metrics(clouds, tmp_path, monkeypatch):
    monkeypatch.setattr(Classification, "metrics", {"accuracy": "min", "class_accuracy": "max"})
    assert accuracy(ablation(clouds, tmp_path)).set_index("value")["mean_rank"].to_dict() == {"2": 1, "4": 2, "3": 3}
    assert pointsea.status(tmp_path).configs["changes"][0] == "retrain.k=2"


@pytest.fixture(scope="module")
def sampled(clouds, tmp_path_factory):
    space = {"search.epsilon": {"low": 0, "high": 1}, "retrain.k": [2, 3], "retrain.clip": [None, 1]}
    spec = tiny_spec(clouds, space=space, samples=16, sampler="random")

    def outcome(job):
        score = job.settings["retrain.k"] / 4 + job.settings["search.epsilon"] / 50
        return {"score": score, "test": 1 - score}

    return invent_sweep(spec, tmp_path_factory.mktemp("sampled"), outcome)


def test_sampled_sweeps_are_marked_as_not_controlled(sampled):
    tables = pointsea.tables(sampled)
    configs, importances = tables["configs"], tables["importances"].set_index("setting")["importance"]
    assert configs.loc[configs["best"], "val_score"].item() == configs["val_score"].max()
    assert importances["retrain.k"] > 0.95 > 0.5 > importances["search.epsilon"]
    assert tables["slices"].groupby("setting")["configs"].sum().tolist() == [16, 16, 16]
    assert not any(tables[name]["controlled"].any() for name in ("configs", "ablations", "slices", "importances"))
    assert set(accuracy(sampled)["n"]) == {1}
    assert tables["ablations"]["delta"].isna().all()


def test_types_are_the_same_whatever_was_swept_and_whoever_reads(clouds, sampled, tmp_path):
    unstarted = invent_sweep(tiny_spec(clouds, {"genotype": "dgcnn"}), tmp_path / "unstarted", lambda job: None)
    kinds = {"int64": ("Int64", "BIGINT", pl.Int64), "double": ("float64", "DOUBLE", pl.Float64)}
    kinds |= {"bool": ("boolean", "BOOLEAN", pl.Boolean), "string": ("str", "VARCHAR", pl.String)}
    schemas = []
    for folder in (sampled, unstarted, ablation(clouds, tmp_path / "ablation")):
        for name, frame in pointsea.export(folder, tmp_path / "out").items():
            file = tmp_path / "out" / f"{name}.parquet"
            schema = pq.read_schema(file)
            assert schema.metadata[b"pointsea.format"] == b"1"
            assert dict(zip(schema.names, schema.types, strict=True)).items() >= COLUMNS[name].items()
            pd.testing.assert_frame_equal(pd.read_parquet(file), frame)
            read = (
                map(str, pd.read_parquet(file).dtypes),
                map(str, duckdb.read_parquet(str(file)).types),
                pl.read_parquet(file).dtypes,
            )
            assert list(zip(*read, strict=True)) == [kinds[str(kind)] for kind in schema.types]
            schemas.append(schema.remove_metadata())
    assert schemas == schemas[: len(COLUMNS)] * 3


def test_a_shared_search_is_counted_once(clouds, tmp_path):
    tables = pointsea.export(ablation(clouds, tmp_path), tmp_path / "out", tensorboard=True)
    assert tables["trials"]["search_seconds"].sum() == 3 * 2
    assert tables["epochs"]["stage"].value_counts().to_dict() == {"retrain": 9 * 2, "search": 3 * 2}
    assert tables["trials"]["discretisation_gap"].tolist() == pytest.approx([0.01] * 9)
    content, events = next((tmp_path / "out").glob("tensorboard/*/0001-clouds-s1/retrain/*")).read_bytes(), []
    while content:  # a length and its checksum, the event, and its checksum
        size = int.from_bytes(content[:8], "little")
        events.append(Event.FromString(content[12 : 12 + size]))
        content = content[16 + size :]
    points = [
        (event.step, value.simple_value)
        for event in events
        for value in event.summary.value
        if value.tag == "retrain/val_score"
    ]
    assert points == [(1, pytest.approx(0.73)), (2, pytest.approx(0.73))]


def test_published_figures_stand_apart_and_marked(tmp_path):
    ablate = read_spec("table9").spec.ablate | {"retrain.cells": [3, 4]}
    spec = tiny_spec(
        write_hdf5(tmp_path / "data", classes=40, train=80), {"search.convs": 2}, datasets=["modelnet40"], ablate=ablate
    )
    folder = invent_sweep(spec, tmp_path / "sweep", lambda job: 0.5)
    figures = accuracy(folder, split="test_voted").set_index("value")["published"].dropna().to_dict()
    assert figures == {"A": 0.813, "B": 0.871, "C": 0.889, "D": 0.902, "E": 0.929, "F": 0.94, "G": 0.942, "3": 0.937}
    for published in (False, True):
        pointsea.export(folder, tmp_path, published=published)
        for suffix in ("md", "tex", "csv"):
            assert ("(published)" in (tmp_path / f"ablations.{suffix}").read_text()) == published


@pytest.fixture(scope="module")
def hostile(clouds, tmp_path_factory):
    ablate = {HOSTILE[0]: {name: {"retrain.k": k} for name, k in zip(HOSTILE, SCORES, strict=True)}}
    folder = ablation(clouds, tmp_path_factory.mktemp("hostile"), datasets=HOSTILE, ablate=ablate)
    pointsea.export(folder, folder / "out")
    return folder


def test_names_stay_text_in_csv_markdown_and_parquet(hostile):
    header, *rows = csv.reader((hostile / "out" / "ablations.csv").read_text().splitlines())
    assert [row[2] for row in rows] == ["'=1+1", *HOSTILE[1:]]
    assert not any(cell.startswith(("=", "+", "@")) for row in (header, *rows) for cell in row)
    assert float(rows[1][header.index("'=1+1 accuracy delta")]) == pytest.approx(-0.1)
    page = Page(MarkdownIt().enable("table").render((hostile / "out" / "ablations.md").read_text()))
    assert page.tags <= {"h2", "table", "thead", "tbody", "tr", "th", "td", "p"}
    assert set(HOSTILE) <= set(page.texts)
    assert list(pd.read_parquet(hostile / "out" / "trials.parquet")["dataset"].unique()) == HOSTILE


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles(hostile):
    document = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{ablations}\end{document}"
    (hostile / "out" / "paper.tex").write_text(document)
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"],
        cwd=hostile / "out",
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    assert r"\input" not in (hostile / "out" / "ablations.tex").read_text()


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


@pytest.mark.slow
def test_the_report_is_one_offline_page_with_names_as_text(hostile, sampled, tmp_path):
    pointsea.report([hostile, sampled], tmp_path / "report.html", svg=tmp_path / "graphs", metrics=["accuracy"])
    page = Page((tmp_path / "report.html").read_text())
    assert "script" not in page.tags
    assert set(HOSTILE) <= set(page.texts)
    assert all(link.startswith(("data:", "#")) for link in page.links)
    pictures = [
        ElementTree.fromstring(base64.b64decode(link.partition(",")[2])) for link in page.links if "svg" in link[:20]
    ]
    words = " ".join(text for picture in pictures for text in picture.itertext())
    for expected in (
        "a_b<script> accuracy",
        "[$x^2$]",
        "θ (softmax)",
        "β (softmax)",
        "gap against ε",
        "Score against parameters",
        "training loss",
    ):
        assert expected in words
    assert len(list((tmp_path / "graphs").glob("*-cell.svg"))) == 16 + 3


def test_a_report_of_a_sweep_with_no_result_yet(clouds, tmp_path):
    pointsea.report(ablation(clouds, tmp_path, lambda job: None), tmp_path / "report.html")
    assert "9 pending" in (tmp_path / "report.html").read_text()


WITHOUT_TORCH = """
import sys
sys.modules.update(torch=None, ray=None, optuna=None, numba=None)
from pointsea.cli.main import app
for command in (["export", "--out", sys.argv[2]], ["status"], ["report", "--out", sys.argv[2] + "/report.html"]):
    app([*command, sys.argv[1]], standalone_mode=False)
"""


@pytest.mark.slow
def test_results_need_neither_torch_nor_ray(clouds, tmp_path):
    assert "9 complete" in python(WITHOUT_TORCH, ablation(clouds, tmp_path / "sweep"), tmp_path)
    assert len(pd.read_parquet(tmp_path / "trials.parquet")) == 9
    assert "β (softmax) by epoch" in (tmp_path / "report.html").read_text()
