"""Runs a page's commands, given as JSON, in one process: starting one takes longer than a brief command does.

So does starting Ray's workers. A page's first sweep runs on Ray, and the jobs of later ones run in this process.
"""

import json
import runpy
import subprocess
import sys
from contextlib import ExitStack, nullcontext
from unittest import mock

from pointsea.cli.main import app
from pointsea.process import keep_freed_memory, long_lived_objects


def run_here(schedule, is_local, callbacks, quiet):
    """Stands in for `run_on_ray`."""
    import torch

    from pointsea.trial.runner import TrialRunner

    while job := schedule.next_job(slots=1):
        for progress in TrialRunner(job, torch.device("cpu"), 1).run():
            if not schedule.on_progress(job.id, progress):
                break
        schedule.on_exit(job.id)


def without_ray():
    stack = ExitStack()
    stack.enter_context(mock.patch("pointsea.tune.driver.run_on_ray", run_here))
    stack.enter_context(mock.patch("pointsea.tune.ray_session.ray_session", nullcontext))
    return stack


def main():
    keep_freed_memory()  # as the command `pointsea` does
    with long_lived_objects():  # or the garbage collector would scan all of torch again and again
        import torch  # noqa: F401
    has_used_ray = False
    for program, *arguments in json.loads(sys.argv[1]):
        print("$", program, *map(repr, arguments), flush=True)
        if program == "pointsea":
            is_sweep = arguments[0] in ("sweep", "resume")
            with without_ray() if is_sweep and has_used_ray else nullcontext():
                assert not app(arguments, standalone_mode=False)
            has_used_ray |= is_sweep
        elif [program, *arguments[:1]] == ["python", "-c"]:
            exec(arguments[1], {})
        elif program == "python":
            sys.argv = arguments[1:]
            runpy.run_module(arguments[1], run_name="__main__")
        else:
            subprocess.run([program, *arguments], check=True)
    print("finished")
