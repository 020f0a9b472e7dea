"""Writes docs/api.md from the docstrings. Run it from the root of the checkout: python -m docs.make_api"""

import ast
import inspect
import pkgutil
import re
import textwrap
from pathlib import Path

import pointsea

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """\
# API reference

This page is made from the docstrings, so do not edit it. The [tutorial](tutorial.md) shows the calls in use, and the
[glossary](glossary.md) explains the terms. A `Location` is a path, or an `s3://` or `gs://` address.
"""

# Each section's heading, its first sentence, and the names that it documents.
SECTIONS = [
    (
        "Running sweeps and single trials",
        "Each call does what the [command](sweeps.md#commands) of the same name does.",
        "auto sweep resume dry_run tune.estimate:DryRun tune.preview:Preview doctor search train retrain bench",
    ),
    (
        "Reading results",
        "These need neither torch nor Ray.",
        "status tables export report analysis.status:Status analysis.answer:Outcome",
    ),
    (
        "Using files and models",
        "See [Data](data.md) and [Using a model](models.md).",
        "Clouds inspect read_cloud data.files.cloud:Cloud evaluate predict embed onnx",
    ),
    (
        "The loaded model",
        "`load_model` returns a `TrainedModel`, which also has all that a `Model` has.",
        "load_model models.prediction:TrainedModel models.ensemble:Ensemble training.model:Model",
    ),
    ("Layers", "You can use these [in your own network](method.md#using-it-in-your-own-network).", "PointSeaConv knn"),
    ("Errors", "The command line reports these without a traceback.", "PointseaError InputError"),
    (
        "Extension points",
        "[Extending](extending.md) has an example that uses these.",
        """data.source:Source data.source:Sample data.about:About
        tasks.task:Task tasks.task:Output data.batch:Batch data.framing:Prefixes data.framing:Subsets data.framing:Tiles
        spaces.space:Space spaces.space:RoundPlan spaces.space:Work spaces.space:Done spaces.network:TaskNetwork
        spaces.candidate:Candidate spaces.candidate:scores_of analysis.presenter:Presenter analysis.drawings:Node
        analysis.drawings:graph settings:Settings settings:UsedFrom settings:UsedByRandomGenotype
        settings:Added
        training.learner:Learner training.batch_loader:BatchLoader""",
    ),
]

_LISTS = ("Args", "Attributes", "Raises")
_WIDTH = 110


def markdown(docstring):
    """Convert a Google-style docstring: sections get a bold title, entries become a list, and doctests a code block."""

    def section(match):
        title, body = match[1], textwrap.dedent(match[2])
        if title in _LISTS:
            body = re.sub(r"^(\S.*?): ", r"- `\1`: ", body, flags=re.MULTILINE)
        return f"**{title}**\n\n{body}"

    text = re.sub(r"^([A-Z]\w+):\n((?: {4}.*\n|\n)+)", section, f"{docstring}\n", flags=re.MULTILINE)
    text = re.sub(r"(?:^ *>>> .*\n(?:.+\n)*\n*)+", _doctest_block, text, flags=re.MULTILINE)
    return text.strip()


def _doctest_block(match):
    return f"```pycon\n{textwrap.dedent(match[0]).strip()}\n```\n\n"


def signature(function):
    """Return a function's first line as its source has it, with an argument on each line if it is long."""
    arguments, returns = ast.unparse(function.args), f" -> {ast.unparse(function.returns)}" if function.returns else ""
    if len(function.name + arguments + returns) > _WIDTH:
        arguments = "\n    " + re.sub(r", (?=\w+: |\*)", ",\n    ", arguments) + ",\n"
    decorators = [ast.unparse(decorator) for decorator in function.decorator_list]
    shown = "".join(f"@{name}\n" for name in decorators if name.endswith(("method", "property")))
    return f"{shown}def {function.name}({arguments.replace('=', ' = ')}){returns}"


def class_outline(node, lines):
    """Return a class's first line and its public fields, with their comments or docstrings."""
    bases = ", ".join(name for name in map(ast.unparse, node.bases) if not name.startswith("_"))
    outline = [f"class {node.name}({bases})" if bases else f"class {node.name}"]
    for field, following in zip(node.body, [*node.body[1:], None], strict=True):
        if isinstance(field, ast.Assign | ast.AnnAssign) and not ast.unparse(field).startswith("_"):
            start, last = field.lineno - 1, following if isinstance(following, ast.Expr) else field
            while lines[start - 1].lstrip().startswith("#"):
                start -= 1
            outline += lines[start : last.end_lineno]
    return "\n".join(outline)


def entry(heading, code, node):
    return f"{heading}\n\n```py\n{code}\n```\n\n{markdown(ast.get_docstring(node) or '')}".strip()


def document(name):
    """Yield the entries of one function, or of one class and its public methods."""
    path = f"pointsea.{name}" if ":" in name else f"pointsea:{name}"
    source = textwrap.dedent(inspect.getsource(inspect.unwrap(pkgutil.resolve_name(path))))
    node, heading = ast.parse(source).body[0], f"### `{path.replace(':', '.')}`"
    if isinstance(node, ast.FunctionDef):
        yield entry(heading, signature(node), node)
        return
    yield entry(heading, class_outline(node, source.splitlines()), node)
    for method in node.body:
        if isinstance(method, ast.FunctionDef) and (method.name == "__init__" or not method.name.startswith("_")):
            yield entry(f"#### `{node.name}.{method.name}`", signature(method), method)


def reference():
    """Return the text of the page."""
    listed = {name for _, _, names in SECTIONS for name in names.split()}
    if missing := set(pointsea.__all__) - listed:
        raise ValueError(f"add {', '.join(sorted(missing))} to SECTIONS in docs/make_api.py")
    parts = [INTRODUCTION.strip()]
    for heading, sentence, names in SECTIONS:
        parts += [f"## {heading}", sentence, *(text for name in names.split() for text in document(name))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference())
