"""Breaks running sweeps at random moments, and checks that they end as an undisturbed one does.

    python -m tests.faults [--faults 50] [--seed 0]

The full disk is a tmpfs, so it needs root; without, that kind is left out and the summary says so.
"""

import argparse
import os
import queue
import random
import re
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pandas as pd
import psutil

from tests import helpers

SIGNALS = {"SIGKILL": signal.SIGKILL, "SIGTERM": signal.SIGTERM, "SIGINT": signal.SIGINT}
KINDS = (*SIGNALS, "worker", "node", "checkpoint", "disk")
EPOCH = re.compile(r"(\S+)  (search|retrain) +epoch (\d+)/")
PATIENCE = 180


class Driver:
    def __init__(self, command, log):
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        self.log, self.epochs = log, queue.Queue()
        self.reader = threading.Thread(target=self._read)
        self.reader.start()

    def _read(self):
        for line in self.process.stdout:
            self.log.append(line)
            if EPOCH.match(line):
                self.epochs.put(True)
        self.epochs.put(False)

    def runs_for(self, epochs, seconds):
        """Whether it is still going after that many more epochs and seconds."""
        going = all(self.epochs.get(timeout=PATIENCE) for _ in range(epochs))
        time.sleep(seconds)
        return going and self.process.poll() is None

    def end(self, number=None):
        children = []
        if number:
            with suppress(psutil.NoSuchProcess):
                children = psutil.Process(self.process.pid).children(recursive=True)
            self.process.send_signal(number)
        code = self.process.wait(PATIENCE)
        for child in children:  # two of a local Ray's agents take a minute to notice that it is gone
            with suppress(psutil.Error):
                if child.name().endswith("Agent"):
                    child.kill()
        self.reader.join(PATIENCE)
        return code


@contextmanager
def small_disk(folder):
    """Yields whether `folder` is now a file system that can be filled."""
    folder.mkdir()
    mounted = (
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", folder], capture_output=True).returncode
        == 0
    )
    try:
        yield mounted
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


class Ordeal:
    """One sweep, restarted until it ends."""

    def __init__(self, spec_file, disk, cluster, chance):
        self.out, self.cluster, self.chance, self.log = disk / "sweep", cluster, chance, []
        self.command = [helpers.POINTSEA, "sweep", spec_file, "--out", self.out]
        self.command += ["--address", cluster.address] if cluster else []
        self.made, self.damaged = Counter(), Counter()
        self.driver = Driver(self.command, self.log)

    def run(self, kinds, ready=lambda: True):
        """Make a fault of each kind, once `ready()`, and let the sweep end."""
        try:
            while not ready() and self.driver.runs_for(1, 0):
                pass
            for kind in kinds:
                # Mostly amid training, but a signal may also come while the driver starts.
                early = kind in SIGNALS and self.chance.random() < 0.25
                wait = (
                    (0, self.chance.uniform(0.5, 8)) if early else (self.chance.randint(1, 3), self.chance.random() / 4)
                )
                if not self.driver.runs_for(*wait):
                    break
                self.made[kind] += bool(self.strike(kind))
                while not self.driver.epochs.empty() and self.driver.process.poll() is None:
                    self.driver.epochs.get()
            assert self.driver.end() == 0, "".join(self.log[-40:])
        finally:
            self.driver.process.kill()
        return self

    def restart(self):
        self.driver = Driver(self.command, self.log)

    def strike(self, kind):
        from tests.local_cluster import add_node, trial_workers

        if kind == "worker":
            for worker in self.chance.sample(workers := trial_workers(), min(1, len(workers))):
                with suppress(psutil.NoSuchProcess):
                    worker.kill()
            return workers
        if kind == "node":
            node = self.chance.choice(sorted(self.cluster.worker_nodes, key=lambda node: node.node_id))
            self.cluster.remove_node(node, allow_graceful=False)
            return add_node(self.cluster, num_cpus=1)
        if kind == "disk":
            with suppress(OSError), open(filler := self.out.parent / "filler", "wb", buffering=0) as file:
                while True:
                    file.write(bytes(2**20))
            code = self.driver.end()
            filler.unlink()
            assert code == 0 or (code == 1 and "No space left" in "".join(self.log[-5:])), "".join(self.log[-40:])
        else:
            code = self.driver.end(SIGNALS.get(kind, signal.SIGKILL))
        struck = code != 0 and (kind != "checkpoint" or self.truncate_a_checkpoint())
        self.restart()
        return struck

    def truncate_a_checkpoint(self):
        from pointsea.records.attempt import latest_run
        from pointsea.records.store import Store

        runs = sorted({file.parents[1].relative_to(self.out) for file in self.out.rglob("checkpoint-*.safetensors")})
        runs = [run for run in runs if not latest_run(Store(self.out), str(run))[1].finished]
        for run in self.chance.sample(runs, min(1, len(runs))):
            newest = max((self.out / run).rglob("checkpoint-*.safetensors"))
            os.truncate(newest, self.chance.randrange(newest.stat().st_size + 1) // 2)
            self.damaged[run.name] += 1
        return runs

    def check_rows(self, configs, epochs):
        trials = pd.read_parquet(self.out / "tables" / "trials.parquet")
        rows = pd.read_parquet(self.out / "tables" / "epochs.parquet")
        assert (trials["config"].tolist(), set(trials["state"])) == (list(range(configs)), {"complete"})
        assert len(trials.drop_duplicates(["search.epsilon", "retrain.k"])) == configs
        assert rows["epoch"].tolist() == list(range(1, epochs + 1)) * (configs + trials["search_id"].nunique())

        # A fault may cost the epoch under way. One that was reported is redone only after damage to its checkpoint.
        searches = dict(zip(trials["trial"], trials["search_id"], strict=True))
        reported = Counter(
            (searches[match[1]] if match[2] == "search" else match[1], match[3])
            for match in map(EPOCH.match, self.log)
            if match
        )
        redone = Counter(run for run, _ in (reported - Counter(set(reported))).elements())
        assert redone <= self.damaged, (redone, self.damaged)
        return redone.total()

    def check_race(self, expected):
        """Which configs go on depends on who arrives first, but each trial must be as far as it got in `expected`."""
        found = helpers.findings(self.out)
        assert found.keys() == expected.keys()
        for trial, got in found.items():
            whole = expected[trial]
            assert got["rungs"] == whole["rungs"][: len(got["rungs"])]
            assert got["epochs"] == whole["epochs"][: len(got["epochs"])]
            assert got["model"] is None or got == whole
        assert any(got["model"] for got in found.values())
        assert any(0 < len(got["rungs"]) < len(expected[trial]["rungs"]) for trial, got in found.items())
        return Counter(len(got["rungs"]) for got in found.values())


def run(scratch, faults, seed, epochs=12, with_optuna=True):
    """Returns how many faults of each kind were made."""
    from tests.local_cluster import local_cluster

    chance, clouds = random.Random(seed), helpers.write_hdf5(scratch / "clouds", train=160)
    shared = {
        "settings": {"search.epochs": epochs, "retrain.epochs": epochs, "retrain.batch": 4},
        "resources": {"cpus": 1},
    }
    grid = helpers.tiny_spec(
        clouds, space={"search.epsilon": [0.2, 0.8], "retrain.k": [3, 5]}, sampler="grid", **shared
    )
    sampled = helpers.tiny_spec(
        clouds, space={"search.epsilon": {"low": 0, "high": 1}, "retrain.k": [3, 5]}, samples=6, **shared
    )
    helpers.run_here(grid, scratch / "undisturbed")
    expected, made, rounds = helpers.findings(scratch / "undisturbed"), Counter(), 0

    def ordeal(spec, disk, cluster, kinds):
        shutil.rmtree(disk / "sweep", ignore_errors=True)
        done = Ordeal(helpers.write_spec(scratch / "spec.yaml", spec), disk, cluster, chance).run(kinds)
        redone = done.check_rows(spec.get("samples", 4), epochs)
        where = "a cluster" if cluster else "local Ray"
        print(
            f"{spec.get('sampler', 'tpe')} on {where}: {dict(+done.made)}; {redone} reported epochs redone", flush=True
        )
        return done

    with small_disk(disk := scratch / "disk") as can_fill:
        kinds = [kind for kind in KINDS if can_fill or kind != "disk"]
        if not can_fill:
            print("Cannot mount a tmpfs: no disk is filled.")
        while made.total() < faults:
            with ExitStack() as stack:
                cluster = stack.enter_context(local_cluster(*[{"num_cpus": 1}] * 2)) if rounds % 3 != 2 else None
                possible = [kind for kind in kinds if cluster or kind != "node"]
                order = [kind for _ in range(2) for kind in chance.sample(possible, len(possible))]
                done = ordeal(grid, disk, cluster, order[: faults - made.total()])
            assert helpers.findings(done.out) == expected
            made, rounds = made + done.made, rounds + 1
        if with_optuna:
            with local_cluster(*[{"num_cpus": 1}] * 2) as cluster:
                ordeal(sampled, disk, cluster, chance.sample(kinds, len(kinds)))
    return made


def run_race(scratch, kinds, seed):
    """Breaks a sweep with successive halving, once it has promoted a config. Returns the faults that were made."""
    from pointsea.records.sweep import Sweep
    from tests.local_cluster import local_cluster

    clouds = helpers.write_hdf5(scratch / "race-clouds", train=160)
    rungs, space = {"epochs": [1, 2 + len(kinds), 4 + 4 * len(kinds)]}, {"retrain.k": [3, 4, 5, 6]}
    settings = {"genotype": "fixed", "retrain.batch": 4}
    spec = helpers.tiny_spec(clouds, settings, space=space, sampler="grid", resources={"cpus": 1})
    helpers.run_here(spec | {"halving": rungs | {"factor": 1}}, scratch / "all-promoted")
    spec_file = helpers.write_spec(scratch / "race.yaml", spec | {"halving": rungs | {"factor": 2}})
    with small_disk(disk := scratch / "race-disk") as can_fill, local_cluster(*[{"num_cpus": 1}] * 2) as cluster:
        ordeal = Ordeal(spec_file, disk, cluster, random.Random(seed))

        def has_promoted():
            return (ordeal.out / "sweep.json").exists() and any(
                each.rung for each in Sweep(ordeal.out).configs.values()
            )

        ordeal.run([kind for kind in kinds if can_fill or kind != "disk"], has_promoted)
        reached = ordeal.check_race(helpers.findings(scratch / "all-promoted"))
    print(f"halving on a cluster: {dict(+ordeal.made)}; trials by their last rung: {dict(reached)}", flush=True)
    return ordeal.made


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--faults", type=int, default=50, help="on grid sweeps; Optuna and halving each get one of every kind more"
    )
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(helpers.private_environment(Path(scratch)))
        made = run(Path(scratch), arguments.faults, arguments.seed)
        run_race(Path(scratch), random.Random(arguments.seed).sample(KINDS, len(KINDS)), arguments.seed)
    print(f"{made.total()} faults {dict(made)}: every grid sweep ended bit for bit as the undisturbed one.")


if __name__ == "__main__":
    main()
