"""Writes laid-out tables as Markdown, LaTeX and CSV. A name that a user chose is escaped, so that it stays text."""

import re
from functools import cache, lru_cache

from pylatexenc.latexencode import unicode_to_latex

from pointsea.analysis.layout import Layout, Row, body, header
from pointsea.spreadsheet import csv_text

_STATISTICS = ["mean", "std", "n", "missing", "ci_low", "ci_high"]
_STATISTICS += ["delta", "delta_n", "delta_ci_low", "delta_ci_high", "p_holm"]
_OF_FOLDS = ["pooling", "folds", "fold_std"]


@lru_cache(4096)  # most cells of a long table are repeated
def _markdown(text: str) -> str:
    """Escape whatever Markdown or HTML would read as markup."""
    text = re.sub(r"[\\`*|~$#]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown_table(rows: list[list[str]]) -> str:
    """Return rows of plain text as a Markdown table. The first row is the header."""
    lines = [f"| {' | '.join(map(_markdown, row))} |\n" for row in rows]
    return "".join([lines[0], "|" + "---|" * len(rows[0]) + "\n", *lines[1:]])


def markdown(layouts: list[Layout]) -> str:
    """Return a Markdown section for each table, with its note."""
    sections = []
    for layout in layouts:
        rows = [header(layout), *([f"{main} {small}" for main, small in row] for row in body(layout))]
        sections.append(f"## {_markdown(layout.name)}\n\n{markdown_table(rows)}\n{_markdown(layout.note)}\n")
    return "\n".join(sections)


@cache
def _latex_character(character: str) -> str:
    # In LaTeX's default encoding these two print as other marks.
    special = {"|": r"\textbar{}", '"': r"\texttt{\char34}"}
    encoded = unicode_to_latex(character, unknown_char_policy="unihex", unknown_char_warning=False)
    return special.get(character, encoded)


@lru_cache(4096)
def _latex(text: str) -> str:
    """Escape text for LaTeX. It is put in braces, because a row that starts with [ or * would join the line break."""
    escaped = "".join(map(_latex_character, " ".join(text.split())))
    return "{" + re.sub(r"(?<![\w-])-(?=\d)", "$-$", escaped).replace("--", "-{}-") + "}"


def _stacked(heading: str) -> str:
    """Break a heading before its last word, to keep the column narrow."""
    return r"\shortstack{" + r"\\".join(map(_latex, heading.rsplit(" ", 1))) + "}"


def latex(layouts: list[Layout]) -> str:
    """Return a booktabs table for each layout, scaled down if it is wider than the text."""
    lines = [r"% Needs \usepackage{booktabs} and \usepackage{graphicx}."]
    for layout in layouts:
        heading = header(layout)
        lines += [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_latex(f'{layout.name}. {layout.note}')}}}",
            r"\smallskip\setlength{\tabcolsep}{3pt}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{ll{'c' * (len(heading) - 2)}}}",
            r"\toprule",
            " & ".join(map(_stacked, heading)) + r" \\",
        ]
        for row in body(layout):
            lines += [r"\midrule"] * bool(row[0][0]) + [" & ".join(_latex(main) for main, _ in row) + r" \\"]
            lines.append(" & ".join(rf"\scriptsize{_latex(small)}" if small else "" for _, small in row) + r" \\")
        lines += [r"\bottomrule", r"\end{tabular}}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def wide_csv(layouts: list[Layout]) -> str:
    """Return all tables as one CSV, with every statistic as a number and scores as fractions."""
    rows = []
    for layout in layouts:
        for line in layout.lines:
            row: Row = {"table": layout.name, "factor": line.factor, "value": line.value, "split": layout.split}
            for heading, cell in zip(layout.headings, line.cells, strict=True):
                row |= {f"{heading} {name}": cell and cell[name] for name in _STATISTICS}
                row |= {f"{heading} {name}": cell[name] for name in _OF_FOLDS if cell and cell.get("pooling")}
            row |= {"params": line.params, "seconds": line.seconds, "mean_rank": line.rank}
            row |= {"controlled": all(cell["controlled"] for cell in line.cells if cell)}
            rows.append(row | dict(zip(layout.published, line.published, strict=True)))
    names = list(dict.fromkeys(name for row in rows for name in row))
    return csv_text([names, *([row.get(name) for name in names] for row in rows)])
