"""Signals amid writes to S3, as a spot node's shutdown sends them."""

import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future

import pytest
import torch

import pointsea
from pointsea.records.store import Store
from pointsea.records.sweep import Sweep
from pointsea.training.machine import borrowed_process
from pointsea.trial.runner import TrialRunner
from tests.helpers import findings, run_here, scheduled, tiny_spec

SIGNALS = 50

# It writes a folder's documents over themselves for ever. A signal raises, as SIGINT does, and SIGTERM in Ray.
REWRITE = """
import itertools, signal, sys
from pointsea.records.store import Store

def interrupt(*_):
    raise KeyboardInterrupt

store = Store(sys.argv[1])
documents = {name: store.read(name) for name in store.names() if name.endswith(".json")}
signal.signal(signal.SIGTERM, interrupt)
signal.signal(signal.SIGINT, interrupt)
writes = itertools.cycle(documents.items())
while sys.stdin.readline():
    try:
        print("writing", flush=True)
        for name, content in writes:
            store.write(name, content)
    except KeyboardInterrupt:
        print("whole" if store.read(name) == content else f"{name} is damaged", flush=True)
"""


@pytest.mark.slow
def test_fifty_signals_during_writes_leave_a_folder_that_resumes(clouds, tmp_path, aws):

    aws.client("s3").create_bucket(Bucket="sweeps")
    out, spec, chance = "s3://sweeps/interrupted", tiny_spec(clouds), random.Random(0)
    with scheduled(spec, out) as schedule, borrowed_process(1):
        assert any(progress.saved for progress in TrialRunner(schedule.next_job(1), torch.device("cpu"), 1).run())
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", REWRITE, out], **pipes) as writer:
        try:
            for _ in range(SIGNALS):
                print(file=writer.stdin, flush=True)
                assert writer.stdout.readline() == "writing\n"
                time.sleep(chance.uniform(0.005, 0.06))
                writer.send_signal(chance.choice([signal.SIGINT, signal.SIGTERM]))
                assert writer.stdout.readline() == "whole\n"
        finally:
            writer.kill()
    assert pointsea.status(out).counts == {"pending": 1}
    assert len(next(Sweep(out).trials()).search.epochs) == 1
    run_here(spec, out)
    assert findings(out) == findings(run_here(spec, tmp_path).store.location)


def test_a_signal_just_as_an_upload_is_waited_for_stays_a_signal(aws, monkeypatch):
    aws.client("s3").create_bucket(Bucket="sweeps")

    def interrupted(_):
        """As `Future.result` is, if the signal lands after it has released its lock in order to wait."""
        with (condition := threading.Condition()):
            condition.release()
            raise KeyboardInterrupt

    monkeypatch.setattr(Future, "result", interrupted)
    with pytest.raises(KeyboardInterrupt):
        Store("s3://sweeps/signalled").write("record.json", b"{}")
