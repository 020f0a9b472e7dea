"""The examples in the docs work, and what the docs list is what the code has."""

import json
import re
import tomllib
from pathlib import Path

import pytest

from docs import make_api
from pointsea import registry
from pointsea.analysis.schema import COLUMNS
from pointsea.data.sources.listing import Options
from pointsea.spaces.pids.space import PIDS
from pointsea.spaces.pointseanet.space import POINTSEANET
from pointsea.tune.spec import Spec
from pointsea.tune.spec_file import built_ins, read_spec
from pointsea.yaml_file import parse_yaml
from tests.documented import PAGES, blocks, commands, page, released_blocks
from tests.helpers import ROOT, python


def examples(language):
    """Today's examples and the first release's. One that has not changed runs once."""
    ids = {}
    for name in PAGES:
        ids |= dict.fromkeys(released_blocks(name, language), f"{name}-0.1.0")
        if (name, language) != ("tutorial", "python"):  # its steps build on each other, so test_commands.py runs them
            ids |= dict.fromkeys(blocks(name, language), name)
    return pytest.mark.parametrize("example", ids, ids=list(ids.values()))


@pytest.mark.slow
@examples("python")
def test_python_examples_run(example, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")  # threads that spin would starve the tests that run beside this
    assert "finished" in python(f"{example}\nprint('finished')", cwd=tmp_path)


@examples("yaml")
def test_example_specs_are_valid(example):
    assert read_spec(parse_yaml(example, "the docs")).spec.datasets


@examples("json")
def test_example_genotypes_are_valid(example):
    shown = json.loads(example)
    wiring = "blocks" if "blocks" in shown else "cell"
    assert POINTSEANET.read_genotype(shown)[wiring] == shown[wiring]


def anchors(file):
    """Return the anchors that GitHub makes from a page's headings."""
    prose = re.sub(r"```.*?```", "", file.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page(name)):
        target = Path(PAGES[name].parent, path) if path else PAGES[name]
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    assert [name for name in PAGES if name != "README" and f"(docs/{name}.md)" not in page("README")] == []


def test_the_readme_shows_the_spec_that_the_demo_runs():
    (shown,) = blocks("README", "yaml")
    built_in = (ROOT / "tune" / "sweeps" / "quickstart.yaml").read_text()
    assert parse_yaml(shown, "the README") == parse_yaml(built_in, "quickstart")


def test_the_documented_extras_exist():
    installs = " ".join(words[-1] for name in PAGES for words in commands(name) if words[0] == "pip")
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(re.findall(r"\[(\w+)\]", installs)) == set(extras) - {"dev"}


def test_the_api_reference_is_up_to_date():
    assert page("api") == make_api.reference(), "run: python -m docs.make_api"


def test_every_setting_key_and_built_in_is_documented():
    assert not [
        key
        for key in POINTSEANET.settings.types()
        if not re.search(rf"`({key}|{key.partition('.')[2]})`", page("method"))
    ]
    pages = page("method") + page("pids")
    assert not [
        key for key in PIDS.settings.types() if not re.search(rf"`(retrain\.)?({key}|{key.partition('.')[2]})`", pages)
    ]
    assert not [name for name in POINTSEANET.named_genotypes if f"`{name}`" not in page("method")]
    assert not [key for key in Options.model_fields if f"`{key}`" not in page("data")]
    assert not [name for name in registry.registered("task") if f"| `{name}` |" not in page("tasks")]
    assert not [key for key in Spec.model_fields if f"| `{key}` |" not in page("sweeps")]
    assert not [name for name in built_ins() if not re.search(rf"`({name}|{name.rpartition('-')[0]})`", page("sweeps"))]


@pytest.mark.parametrize("table", COLUMNS)
def test_the_documented_schema_is_the_real_one(table):
    section = page("formats").split(f"### {table}\n")[1].split("###")[0]
    rows = re.findall(r"^\| (`.*?) \| (\w+) \|", section, re.MULTILINE)
    documented = {name: kind for names, kind in rows for name in re.findall(r"`(\w+)`", names)}
    assert documented == {name: str(kind) for name, kind in COLUMNS[table].items()}


def test_the_documented_pictures_are_the_products():
    assert {
        file.stem: file.read_text() for file in (ROOT / "docs" / "found-fast").glob("*.svg")
    } == POINTSEANET.drawings(POINTSEANET.named_genotypes["found-fast"])
