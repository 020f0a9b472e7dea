"""The examples and commands in the README and the docs."""

import re
import shlex

from tests.helpers import ROOT

PAGES = {file.stem: file for file in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}

# Shorter spans, such as `pointsea status` and `ray up`, only name a command.
_INLINE = r"(?:make \S+|(?:pointsea|python|pip|ray|aws|sbatch|find) \S+ .+)"


def page(name):
    return PAGES[name].read_text()


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def commands(name, inline=True):
    """Each as its words, in the page's order."""
    lines = []
    for language, block, span in re.findall(r"```(\w*)\n(.*?)```|`([^`]+)`", page(name), re.DOTALL):
        if language == "sh":
            lines += block.replace("\\\n", "").splitlines()
        elif inline and re.fullmatch(_INLINE, span := span.replace("\n", " ")):
            lines.append(span)
    return [words for line in lines if (words := shlex.split(line, comments=True))]
