"""Decides which job runs next, and what follows when one ends. It knows nothing of Ray.

A *job* is a whole trial, or one *piece* of a search that runs in rounds. Trials that share a search wait in the queue,
and hold no resources, while one of them runs it.
"""

import re
from collections import Counter
from itertools import islice
from typing import TYPE_CHECKING

from pointsea.errors import InputError, PointseaError
from pointsea.records.attempt import Attempt
from pointsea.records.lease import Lease
from pointsea.records.schema import Config, Run, TrialPlan
from pointsea.records.sweep import Sweep, Trial, search_folder, trial_folder
from pointsea.settings import Flat
from pointsea.training.progress import Progress
from pointsea.trial.job import Job
from pointsea.tune.budget import Budget
from pointsea.tune.configs import distinct_up_to, iter_configs, make_config
from pointsea.tune.proposer import propose
from pointsea.tune.pruning import reason_to_prune
from pointsea.tune.spec import Spec

if TYPE_CHECKING:
    from pointsea.tune.race import Race

MAX_FRUITLESS_STARTS = 5  # a job fails after so many starts in a row that reach no checkpoint
SAME_FAILURES = 4  # so many configs, or searches, must fail alike before the sweep gives up
MOST_REFUSALS = 50  # if so many of Optuna's configs are refused before any is accepted, the sweep gives up
_MOST_EXTRA = 10  # refused configs are replaced up to so many times `samples`, beyond MOST_REFUSALS
# Each config is a file, so a large grid's are written as they are needed: so many at a launch, then a few at a time.
FIRST_CONFIGS, _NEXT_CONFIGS = 200, 10


def _race_of(sweep: Sweep, spec: Spec) -> "Race | None":
    if spec.halving is None:
        return None
    from pointsea.tune.race import Race  # it imports Optuna, which a single training does not need

    return Race(sweep, spec, spec.halving)


class Schedule:
    """The state of one launch of a sweep. A driver calls `next_job`, `on_progress` and `on_exit`, and runs the jobs.

    Args:
        sweep: The sweep's records.
        lease: The lease on its folder.
        started: When the launch's share of `total_minutes` began, by `time.monotonic`. By default it is now.

    Attributes:
        active: The latest progress of each job that has been handed out and has not ended, by its id.
        budget: The time that is left.
    """

    def __init__(self, sweep: Sweep, lease: Lease, started: float | None = None) -> None:
        self.sweep, self.lease, self.spec = sweep, lease, Spec.model_validate(sweep.manifest.spec)
        self.budget, self._race = Budget(sweep, self.spec, started), _race_of(sweep, self.spec)
        self._slots = 1
        self.active: dict[str, Progress | None] = {}
        self._pieces: dict[str, Job] = {}  # the active jobs that are pieces. Their trials stay in the queue
        self._plans = {plan.id: (config.number, plan) for config in sweep.configs.values() for plan in config.trials}
        states = {trial.plan.id: trial.state for trial in sweep.trials()}
        self._queue = {trial_id: None for trial_id, state in states.items() if state == "pending"}  # an ordered set
        self._fruitless = Counter[str]()
        self._failures: list[Trial] = []
        self._any_trained = not {"complete", "paused"}.isdisjoint(states.values())
        is_listing = not sweep.manifest.sampled and len(sweep.configs) < sweep.manifest.samples
        listed = islice(iter_configs(self.spec), sweep.manifest.samples) if is_listing else ()
        self._unwritten = ((number, changes) for number, changes in enumerate(listed) if number not in sweep.configs)
        self._add_listed(None if self.spec.ablate else FIRST_CONFIGS)
        if self.spec.limits:
            self._note_refusals(list(sweep.configs.values()))
            self._check_limits_can_be_met()
        self.save_ledger()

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
        """How many trials the sweep has, as far as is known. If time limits them, only those that are proposed."""
        return self.sweep.trial_count if self._configs_to_come() else len(self._plans)

    @property
    def remaining(self) -> int:
        """How many trials have not ended or paused, with those that are still to come. If none, the sweep is over."""
        trials = len(self._queue) + len(self.active) - len(self._pieces)
        if self._configs_to_come():
            return trials + max(self.sweep.manifest.trials_a_config, self.total - len(self._plans))
        is_due = not trials and (self._promoted() or self._finalist())
        return self.sweep.manifest.trials_a_config if is_due else trials

    @property
    def out_of_time(self) -> bool:
        """Whether the time of this launch is spent, or that in which the sweep may begin configs."""
        return self.budget.launch_is_over or not self._has_time_for_a_config()

    def _has_time_for_a_config(self) -> bool:
        """Return whether `total_minutes` lets a config begin. With halving, there must first be one that can win."""
        if not (self._race and self.spec.total_minutes):
            return self.budget.search_seconds_left > 0
        if self.sweep.finalists:
            return False
        if self.budget.search_seconds_left > self._race.first_leg_seconds(self._slots):
            return True
        states = map(self.sweep.state_of, self.sweep.configs.values())
        return not self._is_training() and {"paused", "complete"}.isdisjoint(states)

    def _is_training(self) -> bool:
        """Return whether any job is active, or a trial that has begun is waiting to go on."""
        return bool(self.active) or any(self.trial(trial_id).run for trial_id in self._queue)

    def _configs_to_come(self) -> int:
        """Return how many more configs may be added. Those of a grid count even if there is no time for them."""
        if self.sweep.manifest.sampled and not self._has_time_for_a_config():
            return 0
        return max(0, self.sweep.manifest.samples + self.sweep.ledger.extra_configs - len(self.sweep.configs))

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
        self._slots = slots
        if len(self.active) >= slots or self._is_failing():
            return None
        self._check_limits_can_be_met()
        if not self.budget.launch_is_over and (config := self._promoted()):
            self._promote(config)
        while (job := self._first_startable()) is None and not self.out_of_time:
            if self._add_listed(_NEXT_CONFIGS):
                if self.active:  # the active jobs need the driver too, so it looks further on its next call
                    return self._first_startable()
            elif not self._add_proposed(slots):
                break
        return job

    def begin_final(self) -> bool:
        """Queue the winner's final training if it is due, once `next_job` has no more. Return whether it was."""
        if self.budget.launch_is_over or not (config := self._finalist()):
            return False
        self._promote(config)
        return True

    def save_ledger(self) -> None:
        """Record the time spent so far, and whether the sweep has ended."""
        self.lease.check()
        self.sweep.save_ledger(seconds=self.budget.seconds_spent, ended=not self.remaining)

    def _promoted(self) -> Config | None:
        """Return a config that has earned its next rung. Only one at a time waits, so that it is chosen late."""
        waiting = [self.sweep.configs[self._plans[trial_id][0]] for trial_id in self._queue]
        if not self._race or self.sweep.finalists or any(config.rung for config in waiting):
            return None
        busy = {self._plans[job_id][0] for job_id in self.active if job_id not in self._pieces}
        more_to_come = bool(self._configs_to_come()) and self._has_time_for_a_config()
        return self._race.promoted(busy, self._slots, self.budget.search_seconds_left, more_to_come)

    def _finalist(self) -> Config | None:
        """Return the config that is to have the final training, if the sweep has one and is ready for it."""
        return self._race.finalist() if self._race and self.spec.total_minutes and not self._is_training() else None

    def _promote(self, config: Config) -> None:
        """Record a config's promotion, and put its trials at the front of the queue."""
        self.lease.check()
        self.sweep.save_config(config)
        self._queue = dict.fromkeys(plan.id for plan in config.trials) | self._queue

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
        if not self._configs_to_come() or len(self._queue) + len(self.active) >= slots:
            return False
        number = min(set(range(count + 1)) - self.sweep.configs.keys())
        self._add(number, propose(self.spec, self.sweep, number, self._race.proposals if self._race else None))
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
            leg=self._race.leg(trial.config, self.budget.seconds_left, self._slots) if self._race else None,
            limits=self.spec.limits,
            needs_cost=bool(self.spec.limits or (self._race and self.spec.objectives != ["score"])),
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
            self._stop(config := config.model_copy(update={"pruned": reason}))
        # Others may be waiting for its search, so a stopped trial finishes that first.
        return not ((config.pruned or config.refused) and progress.stage == "retrain")

    def _stop(self, config: Config) -> None:
        """Record that a config is pruned or refused, and take its trials out of the queue."""
        self.lease.check()
        self.sweep.save_config(config)
        for plan in config.trials:
            self._queue.pop(plan.id, None)

    def _note_refusals(self, configs: list[Config]) -> None:
        """Stop each of these configs that has a refused trial. Optuna may propose another in the place of each."""
        for config in configs:
            reasons = [trial.reason for trial in self.sweep.trials_of(config) if trial.state == "refused"]
            if reasons and not config.refused:
                self._stop(config.model_copy(update={"refused": reasons[0]}))
        if self.sweep.manifest.sampled:
            samples, refused = self.sweep.manifest.samples, sum(bool(c.refused) for c in self.sweep.configs.values())
            wanted = samples + min(refused, MOST_REFUSALS + _MOST_EXTRA * samples)
            self.sweep.save_ledger(extra_configs=distinct_up_to(self.spec, wanted) - samples)

    def _check_limits_can_be_met(self) -> None:
        """Raise InputError if every config has been refused, and none is left or worth trying."""
        configs = list(self.sweep.configs.values()) if self.spec.limits else []
        refused = [config for config in configs if config.refused]
        # Those that have just been handed out say nothing yet.
        if not refused or any(self._has_begun(config) for config in configs if not config.refused):
            return
        is_hopeless = self.sweep.manifest.sampled and len(refused) >= MOST_REFUSALS
        if is_hopeless or (len(refused) == len(configs) and not self._configs_to_come()):
            closest = min(refused, key=self.sweep.excess)
            raise InputError(
                f"no config is within the limits. Of the {len(refused)} refused, config {closest.number} came closest: "
                f"{closest.refused}. Raise the limits or allow smaller networks, and use a new --out"
            )

    def _has_begun(self, config: Config) -> bool:
        """Return whether any trial of a config has a record, or has reported from its worker."""
        return any(trial.run or self.active.get(trial.plan.id) for trial in self.sweep.trials_of(config))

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
        self._any_trained |= trial.state in ("complete", "paused")
        if trial.state == "refused":
            self._note_refusals([trial.config])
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
        if self._any_trained or len(failures) < SAME_FAILURES or not self.remaining:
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
