"""Shows how far a slow loop has come: as a bar on a terminal, and as occasional lines in a log."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from threading import Event, Thread

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

FIRST_PAUSE, LONGEST_PAUSE = 2.0, 30.0  # seconds between the lines of a log. Each pause is twice the last


_log = logging.getLogger(__name__)


@contextmanager
def with_progress[Item](items: Iterable[Item], description: str, total: int | None) -> Iterator[Iterable[Item]]:
    """Give back `items`, and report on standard error how many the block has used. A quick block logs nothing."""
    bar, finished = Progress(console=Console(stderr=True), transient=True), Event()
    task = bar.add_task(escape(description), total=total)

    def counted() -> Iterator[Item]:
        for item in items:
            yield item
            bar.advance(task)

    def log() -> None:  # in a thread, so that it also reports while one slow item is being made
        pause, of_total = FIRST_PAUSE, f" of {total:,}" if total else ""
        while not finished.wait(pause):
            _log.warning("%s: %s%s done", description, f"{bar.tasks[0].completed:,.0f}", of_total)
            pause = min(2 * pause, LONGEST_PAUSE)

    if bar.console.is_terminal:
        with bar:
            yield counted()
    else:
        Thread(target=log, daemon=True).start()
        try:
            yield counted()
        finally:
            finished.set()
