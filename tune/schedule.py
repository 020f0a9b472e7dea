"""Decides which job runs next, and what follows when one ends. It knows nothing of Ray.

A *job* is a whole trial, or one *piece* of a search that runs in rounds. Trials that share a search wait in the queue,
and hold no resources, while one of them runs it.
"""

import re
import time
from collections import Counter
from itertools import islice

from pointsea.errors import PointseaError
from pointsea.records.attempt import Attempt
from pointsea.records.lease import Lease
from pointsea.records.schema import Run, TrialPlan
from pointsea.records.sweep import Sweep, Trial, search_folder, trial_folder
from pointsea.settings import Flat
from pointsea.training.progress import Progress
from pointsea.trial.job import Job
from pointsea.tune.configs import iter_configs, make_config
from pointsea.tune.proposer import propose
from pointsea.tune.pruning import reason_to_prune
from pointsea.tune.spec import Spec

MAX_FRUITLESS_STARTS = 5  # a job fails after so many starts in a row that reach no checkpoint
SAME_FAILURES = 4  # so many configs, or searches, must fail alike before the sweep gives up
# Each config is a file, so a large grid's are written as they are needed: so many at a launch, then a few at a time.
FIRST_CONFIGS, _NEXT_CONFIGS = 200, 10


class Schedule:
    """The state of one launch of a sweep. A driver calls `next_job`, `on_progress` and `on_exit`, and runs the jobs.

    Attributes:
        active: The latest progress of each job that has been handed out and has not ended, by its id.
    """

    def __init__(self, sweep: Sweep, lease: Lease) -> None:
        self.sweep, self.lease, self.spec = sweep, lease, Spec.model_validate(sweep.manifest.spec)
        self.active: dict[str, Progress | None] = {}
        self._pieces: dict[str, Job] = {}  # the active jobs that are pieces. Their trials stay in the queue
        self._plans = {plan.id: (config.number, plan) for config in sweep.configs.values() for plan in config.trials}
        states = {trial.plan.id: trial.state for trial in sweep.trials()}
        self._queue = {trial_id: None for trial_id, state in states.items() if state == "pending"}  # an ordered set
        self._fruitless = Counter[str]()
        self._failures: list[Trial] = []
        self._any_complete = "complete" in states.values()
        self._deadline = time.monotonic() + 60 * (self.spec.time_budget_minutes or float("inf"))
        is_listing = not sweep.manifest.sampled and len(sweep.configs) < sweep.manifest.samples
        listed = islice(iter_configs(self.spec), sweep.manifest.samples) if is_listing else ()
        self._unwritten = ((number, changes) for number, changes in enumerate(listed) if number not in sweep.configs)
        self._add_listed(None if self.spec.ablate else FIRST_CONFIGS)

    def trial(self, trial_id: str) -> Trial:
        """Return a trial as the records now have it."""
        number, plan = self._plans[trial_id]
        return self.sweep.trial(self.sweep.configs[number], plan)

    def read_again(self, job_id: str) -> Trial:
        """Read the records of a job again, and return its trial."""
        if piece := self._pieces.get(job_id):
            self.sweep.refresh_run(search_folder(job_id))
            return self.trial(piece.plan.id)
        self.sweep.refresh(self._plans[job_id][1])
        return self.trial(job_id)

    @property
    def total(self) -> int:
        return self.sweep.manifest.trial_count

    @property
    def remaining(self) -> int:
        """How many trials have not ended, with those of the configs that are still to come."""
        return self.total - len(self._plans) + len(self._queue) + len(self.active) - len(self._pieces)

    @property
    def out_of_time(self) -> bool:
        """Whether this launch has spent its time budget."""
        return time.monotonic() > self._deadline

    def retry_failed(self) -> None:
        """Put every failed trial back in the queue. If its search failed, that and its failed pieces run again too."""
        for trial in [trial for trial in self.sweep.trials() if trial.state == "failed"]:
            search_failed = trial.search and trial.search.state == "failed"
            for run_id in (*trial.pieces, trial.plan.search_id) if search_failed else ():
                if (run := self.sweep.search(run_id)) and run.state == "failed":
                    self._write(search_folder(str(run_id)), trial.plan, run, "pending")
            self._write(trial_folder(trial.plan.id), trial.plan, trial.run, "pending")
            self._enqueue(trial.plan.id)

    def next_job(self, slots: int) -> Job | None:
        """Return a job to start, if fewer than `slots` are active. With none to start or active, the sweep is over.

        Raises:
            PointseaError: All trials so far have failed in the same way, so the sweep stops early.
        """
        if len(self.active) >= slots or self._is_failing():
            return None
        while (job := self._first_startable()) is None and not self.out_of_time:
            if self._add_listed(_NEXT_CONFIGS):
                if self.active:  # the active jobs need the driver too, so it looks further on its next call
                    return self._first_startable()
            elif not self._add_proposed(slots):
                break
        return job

    def _first_startable(self) -> Job | None:
        """Start the first job that the queue allows, if there is one."""
        busy = {self._plans[job_id][1].search_id for job_id in self.active if job_id not in self._pieces}
        busy = {search for search in busy if search and not ((run := self.sweep.search(search)) and run.finished)}
        for trial_id in self._queue:
            search_id = self._plans[trial_id][1].search_id
            if search_id not in busy and self._is_within_budget(trial := self.trial(trial_id)):
                if job := self._start(trial):
                    return job
                busy.add(search_id)  # all the open pieces of its search are under way
        return None

    def _add_listed(self, count: int | None) -> bool:
        """Write the next `count` configs of a grid or an ablation, or all of them. Return whether any was left."""
        batch = list(islice(self._unwritten, count))
        for number, changes in batch:
            self._add(number, changes)
        return bool(batch)

    def _add_proposed(self, slots: int) -> bool:
        """Let Optuna propose a config, if the sweep has room for one. Return whether it had."""
        count = len(self.sweep.configs)
        # A config proposed now knows nothing of those that wait, so only as many wait as could run.
        if count >= self.sweep.manifest.samples or len(self._queue) + len(self.active) >= slots:
            return False
        number = min(set(range(count + 1)) - self.sweep.configs.keys())
        self._add(number, propose(self.spec, self.sweep, number))
        return True

    def _start(self, trial: Trial) -> Job | None:
        """Start the trial itself, or a piece that its search waits for. Return None if those are all under way."""
        if trial.open_round is None:
            del self._queue[trial.plan.id]
            job = self.job(trial.plan.id)
        else:
            (planned, numbers), ids = trial.open_round, trial.open_round[0].piece_ids
            if (number := next((number for number in numbers if ids[number] not in self.active), None)) is None:
                return None
            job = self._pieces[ids[number]] = self.job(trial.plan.id).model_copy(update={"piece": (planned, number)})
        self.active[job.id] = None
        return job

    def job(self, trial_id: str) -> Job:
        """Return all that a worker needs to run this trial."""
        trial, manifest = self.trial(trial_id), self.sweep.manifest
        settings = self.spec.resolve(trial.config.changes)
        return Job(
            folder=self.sweep.store.location,
            sweep_id=manifest.id,
            plan=trial.plan,
            settings=settings.flat(),
            data=manifest.data,
            genotype=manifest.fold_genotypes.get(trial.plan.dataset) or manifest.genotypes.get(settings.genotype or ""),
            checkpoint_seconds=self.spec.checkpoint_seconds,
        )

    def on_progress(self, job_id: str, progress: Progress) -> bool:
        """Take a job's report, prune its config if that is due, and return whether the job should go on."""
        before, self.active[job_id] = self.active[job_id], progress
        if progress.saved:
            del self._fruitless[job_id]
        if job_id in self._pieces:
            return True
        judging = self.spec.prune and progress.stage == "retrain" and progress.epoch_ended
        if judging or before is None or before.stage != progress.stage:
            self.sweep.refresh(self._plans[job_id][1])
        config = self.trial(job_id).config
        if judging and not config.pruned and (reason := reason_to_prune(self.sweep, config, progress.epoch)):
            self.lease.check()
            self.sweep.save_config(config := config.model_copy(update={"pruned": reason}))
            for plan in config.trials:
                self._queue.pop(plan.id, None)
        # Others may be waiting for its search, so a pruned trial finishes that first.
        return not (config.pruned and progress.stage == "retrain")

    def on_exit(self, job_id: str, obstacle: str | None = None) -> Trial:
        """Take note that a job has ended, queue it again if it did not finish, and return its trial.

        Args:
            job_id: The job, however it ended: its records say how.
            obstacle: What kept its worker from the folder or the data, such as a full disk.

        Raises:
            PointseaError: An obstacle has stopped this job MAX_FRUITLESS_STARTS times in a row.
        """
        del self.active[job_id]
        if piece := self._pieces.pop(job_id, None):
            self.sweep.refresh_run(search_folder(job_id))
            if not ((run := self.sweep.search(job_id)) and run.finished):
                self._may_retry(job_id, search_folder(job_id), piece.plan, run, obstacle)
            return self.trial(piece.plan.id)
        self.sweep.refresh(self._plans[job_id][1])
        trial = self.trial(job_id)
        if trial.state == "pending" and self._may_retry(job_id, trial_folder(job_id), trial.plan, trial.run, obstacle):
            self._queue = {job_id: None} | self._queue
        trial = self.trial(job_id)
        self._any_complete |= trial.state == "complete"
        if trial.state == "failed":
            self._failures.append(trial)
        return trial

    def _may_retry(self, job_id: str, folder: str, plan: TrialPlan, run: Run | None, obstacle: str | None) -> bool:
        """Return whether a job that ended unfinished may start again. If not, record it as failed."""
        self._fruitless[job_id] += 1
        if self._fruitless[job_id] < MAX_FRUITLESS_STARTS:
            return True
        if obstacle:
            raise PointseaError(obstacle)
        error = f"its worker died {MAX_FRUITLESS_STARTS} times in a row. If out of memory, set micro_batch"
        self._write(folder, plan, run, "failed", error)
        return False

    def _add(self, number: int, changes: Flat) -> None:
        """Write a new config to the folder, and queue its trials."""
        self.lease.check()
        config = make_config(self.spec, self.sweep.manifest, number, changes)
        self.sweep.save_config(config)
        for plan in config.trials:
            self._plans[plan.id] = number, plan
            self._enqueue(plan.id)

    def _enqueue(self, trial_id: str) -> None:
        if self.trial(trial_id).state == "pending":
            self._queue[trial_id] = None

    def _write(self, folder: str, plan: TrialPlan, run: Run | None, state: str, error: str | None = None) -> None:
        """Record a new state for a trial, a search or a piece, as a new attempt."""
        self.lease.check()
        run = run or Run(state="pending", trial=plan.id)
        Attempt(self.sweep.store, folder, run.model_copy(update={"state": state, "error": error}))
        self.sweep.refresh_run(folder)

    def _is_within_budget(self, trial: Trial) -> bool:
        """Return whether the time budget lets a trial start. Past it, only configs that have begun are finished."""
        return not self.out_of_time or any(
            other.run
            or other.search_seconds
            or other.plan.id in self.active
            or any(job.plan == other.plan for job in self._pieces.values())
            for other in self.sweep.trials_of(trial.config)
        )

    def _is_failing(self) -> bool:
        """Return whether new jobs should be held back, because every trial so far has failed in the same way.

        They are released once an active trial gets further than the failed ones did. With none active, this raises.
        """
        failures = self._failures
        if self._any_complete or len(failures) < SAME_FAILURES or not self.remaining:
            return False
        causes = {trial.config.number if trial.genotype else trial.plan.search_id for trial in failures}
        reasons = {re.sub(r"\d+", "", trial.reason or "") for trial in failures}
        if len(causes) < min(SAME_FAILURES, self.sweep.manifest.samples) or len(reasons) > 1:
            return False
        if not self.active:
            count, reason = len(failures), failures[0].reason
            raise PointseaError(f"stopped early, because all {count} trials so far failed the same way: {reason}")
        furthest = max((trial.stage == "retrain", len(trial.stage_epochs)) for trial in failures)
        return not any(now and (now.stage == "retrain", now.epoch) > furthest for now in self.active.values())
