"""No file of the user's is replaced, and a damaged file of ours costs at most its own trial."""

import json
import shutil
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import pointsea
from pointsea import InputError
from pointsea.api.sweeps import finish
from pointsea.records.damage import DamagedFileError
from pointsea.records.outputs import LISTING
from pointsea.records.sweep import Sweep
from pointsea.training import tensor_file
from tests.helpers import ROOT, TINY, findings, invent_sweep, run_here, scheduled, tiny_spec

BRIEF = TINY | {"search.epochs": 1, "retrain.epochs": 1, "retrain.votes": 1, "search.subset": 0.4}


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def commands(clouds, tmp_path_factory):
    given_genotype = tiny_spec(clouds, {"genotype": "fixed"})  # has few plots, which are slow to draw
    source = invent_sweep(given_genotype, tmp_path_factory.mktemp("source"), lambda job: 0.5)
    options = {"data": clouds, "overrides": BRIEF, "quiet": True}

    def sweep(out):  # with its trials done, it needs no Ray to open the folder and to write its tables
        pointsea.sweep(tiny_spec(clouds), invent_sweep(tiny_spec(clouds), out, lambda job: 0.5))

    return {
        "train": lambda out: pointsea.train("clouds", out, genotype="fixed", **options),
        "search": lambda out: pointsea.search("clouds", out, **options),
        "sweep": sweep,
        "export": lambda out: pointsea.export(source, out, tensorboard=True, optuna=True),
        "report": lambda out: pointsea.report(source, out / "report.html", svg=out / "graphs"),
    }


@pytest.fixture(scope="module")
def outputs(commands, tmp_path_factory):
    """Each command's folder, after it has run there."""
    folders = {name: tmp_path_factory.mktemp(name) for name in commands}
    for name, folder in folders.items():
        commands[name](folder)
    return folders


@pytest.mark.slow
@pytest.mark.parametrize("command", ["train", "search", "sweep", "export", "report"])
@settings(max_examples=8)
@given(st.data())
def test_no_out_changes_a_file_that_we_did_not_write(command, commands, outputs, data):
    """The user's files have the very names that the command writes, in a new folder or one that it has used."""
    is_used, names = data.draw(st.booleans()), sorted(map(str, contents(outputs[command])))
    if is_used:  # the records within are then ours, and have their own tests
        names = [name for name in names if not name.startswith(("configs", "searches", "trials/"))]
    own = data.draw(st.sets(st.sampled_from([*names, "sweep.json.partial", "notes.txt"]), min_size=1, max_size=2))
    text = data.draw(st.sampled_from([b"mine", b"{}", b""]))
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out")
        if is_used:
            shutil.copytree(outputs[command], out)
        for name in own:
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            (out / name).write_bytes(text)
        with suppress(InputError):
            commands[command](out)
        assert {(out / name).read_bytes() for name in own} == {text}


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("train", "model.safetensors"),
        ("train", "genotype.json"),
        ("search", "genotype.json"),
        ("export", "ablations.tex"),
        ("export", "trials.parquet"),
        ("export", "optuna.db"),
        ("report", "report.html"),
    ],
)
def test_a_users_file_is_named_before_anything_is_written(command, name, commands, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=name):
        commands[command](tmp_path)
    assert contents(tmp_path) == {Path(name): b"mine"}


def test_our_own_outputs_are_brought_up_to_date(clouds, tmp_path):
    for number, score in enumerate([0.25, 0.75]):
        source = invent_sweep(tiny_spec(clouds), tmp_path / str(number), lambda job, score=score: score)
        pointsea.export(source, tmp_path / "out")
        pointsea.report(source, tmp_path / "out" / "report.html", svg=tmp_path / "out")
    for name in ("ablations.md", "report.html"):
        assert "75.00" in (tmp_path / "out" / name).read_text()


def test_a_sweeps_tables_without_a_list_are_updated_unless_edited(clouds, tmp_path, caplog):
    spec = tiny_spec(clouds, seeds=[0, 1])
    with scheduled(spec, invent_sweep(spec, tmp_path, lambda job: 0.5 if job.plan.seed else None)) as schedule:
        finish(schedule)
    (tmp_path / "tables" / LISTING).unlink()
    (tmp_path / "tables" / "ablations.tex").write_text("edited")
    pointsea.resume(invent_sweep(spec, tmp_path, lambda job: 0.5))
    assert set(pd.read_parquet(tmp_path / "tables" / "trials.parquet")["state"]) == {"complete"}
    assert "n=2" in (tmp_path / "tables" / "ablations.md").read_text()
    assert (tmp_path / "tables" / "ablations.tex").read_text() == "edited"
    assert "ablations.tex is yours" in caplog.text


def test_a_genotype_edited_after_the_search_is_neither_ignored_nor_replaced(clouds, outputs, tmp_path):
    file = shutil.copytree(outputs["search"], tmp_path / "run") / "genotype.json"
    edited = json.loads(file.read_text()) | {"convs": [{"pairs": [["e2"]], "aggregation": "sum"}]}
    file.write_text(json.dumps(edited))
    options = {"data": clouds, "overrides": BRIEF, "quiet": True}
    with pytest.raises(InputError, match="give --genotype"):
        pointsea.train("clouds", tmp_path / "run", **options)
    (tmp_path / "new").mkdir()
    pointsea.train("clouds", tmp_path / "new", genotype=(copy := shutil.copy(file, tmp_path / "new")), **options)
    assert pointsea.load_model(tmp_path / "new").genotype == edited
    assert Path(copy).read_text() == file.read_text() == json.dumps(edited)


@pytest.mark.parametrize("harm", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[:-99])])
def test_a_lost_model_is_not_named_as_best_and_is_rebuilt(harm, commands, outputs, tmp_path):
    folder = shutil.copytree(outputs["train"], tmp_path / "run")
    good = (folder / "model.safetensors").read_bytes()
    harm(next(folder.glob("trials/*/*/model.safetensors")))
    assert pointsea.status(folder).best_model is None
    with pytest.raises(InputError, match="pointsea resume"):
        pointsea.load_model(folder)
    assert Path(commands["train"](folder).best_model).read_bytes() == good
    assert (folder / "model.safetensors").read_bytes() == good


@pytest.fixture(scope="module", params=["tpe", "grid"])
def swept(request, clouds, tmp_path_factory):
    space = {"retrain.k": [2, 3, 4, 5, 6, 7, 8]}
    spec = tiny_spec(clouds, BRIEF, space=space, sampler=request.param, samples=2)
    return spec, Path(run_here(spec, tmp_path_factory.mktemp("swept")).store.location)


@pytest.mark.parametrize(
    ("patterns", "complete"),
    [
        (["trials/0000*/*/record.json"], 1),
        (["searches/*/*/record.json"], 2),
        (["configs/00000.json"], 1),
        (["configs/00000.json", "trials/0000*/*/record.json"], 1),
        ([f"lease/{'0' * 16}.json"], 2),
    ],
)
def test_an_emptied_file_costs_at_most_its_own_trial(swept, patterns, complete, tmp_path, caplog):
    spec, whole = swept
    folder = shutil.copytree(whole, tmp_path / "sweep")
    for pattern in patterns:
        next(folder.glob(pattern), folder / pattern).write_bytes(b"")
    assert pointsea.status(folder).counts["complete"] == complete
    assert "Passing over a damaged file" in caplog.text
    assert pointsea.export(folder, tmp_path / "out")["trials"]["test_score"].count() == complete
    run_here(spec, folder)
    found, expected = findings(folder), findings(whole)
    if len(patterns) == 1:
        for trial in expected:
            assert all(found[trial][key] == expected[trial][key] for key in ("settings", "scores", "model"))
    for trial in Sweep(folder).trials():
        assert trial.run.settings["retrain.k"] == trial.config.settings["retrain.k"]


def with_header(content, change):
    end = 8 + int.from_bytes(content[:8], "little")
    header = change(content[8:end].decode()).encode()
    assert header != content[8:end]
    return len(header).to_bytes(8, "little") + header + content[end:]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace('"F32"', '"I32"', 1),
        lambda text: text.replace('"shape":[16,', '"shape":[1,16,', 1),
        lambda text: text.replace('.linear.weight":', '.linear.weighu":', 1),
        lambda text: text.replace("crc32", "crc33"),
        lambda text: text.replace("data_offsets", "data_offset", 1),
        lambda text: "[]",
    ],
)
def test_a_changed_header_is_refused_in_old_models_too(change, outputs, tmp_path):
    with tarfile.open(ROOT / "tests" / "formats" / "1.tar.xz") as archive:
        old = archive.extractfile(
            next(name for name in archive.getnames() if name.endswith("model.safetensors"))
        ).read()
    for content in (old, (outputs["train"] / "model.safetensors").read_bytes()):
        (tmp_path / "model.safetensors").write_bytes(with_header(content, change))
        with pytest.raises(InputError, match="cannot load"):
            pointsea.load_model(tmp_path)


def test_a_checkpoints_types_are_checked():
    content = with_header(tensor_file.dump({"a": torch.ones(2)}), lambda text: text.replace("F32", "I32"))
    with pytest.raises(DamagedFileError, match=r"written as float32 \[2\], and is now int32"):
        tensor_file.parse(content)


def test_a_folder_of_several_runs_is_no_model(outputs, tmp_path):
    shutil.copytree(outputs["train"], tmp_path / "a")
    for source in (tmp_path, next(tmp_path.glob("a/trials/*")), next(tmp_path.glob("a/trials/*/*"))):
        assert pointsea.load_model(source).dataset == "clouds"
    shutil.copytree(outputs["sweep"], tmp_path / "b")
    with pytest.raises(InputError, match=r"2 runs \(a, b\)"):
        pointsea.load_model(tmp_path)
