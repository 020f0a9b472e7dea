"""The searchers of the replay. Each trains configs of a `Replay` one after another, until that ends it."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import optuna

from pointsea.tune import sampling
from pointsea.tune.searcher import Entry, RungScore, Searcher


class OutOfTimeError(Exception):
    """The replay's time is spent."""


class Replay:
    """One run on a table. Only this class reads test scores, and no searcher sees them.

    Attributes:
        free: Which of the table's configs may still be begun.
        held: When the searcher changed its choice, and the test score of the model that it then held.
    """

    def __init__(self, table, budget, seed):
        self.table, self.header, self.budget, self.seed = table, table.header, budget, seed
        self.random, self.free = np.random.default_rng(seed), ~table.is_start
        self.now, self.held = 0.0, []

    def begin(self, point=None, kept=()):
        """Take the free config that is nearest to a point, or else a random one."""
        if point is None:
            config = int(self.random.choice(np.flatnonzero(self.free)))
        else:
            config = self.table.nearest(point, self.free, kept)
        self.free[config] = False
        return config

    def train(self, config, rung):
        """Spend the time that takes a config on to a rung. Return its result, or None if it diverged."""
        table = self.table
        self.now += table.cost[config, rung]
        if self.now > self.budget:
            raise OutOfTimeError
        score, loss, seconds = (float(values[config, rung]) for values in (table.val, table.loss, table.seconds))
        return None if np.isnan(score) else RungScore((score,), None if np.isnan(loss) else loss, seconds)

    def choose(self, config, rung):
        """Take note of the model that the searcher would hand over now."""
        self.held.append((self.now, self.table.test[config, rung]))

    def searcher(self, **options):
        """Return the product's searcher for this table."""
        header = self.header
        return Searcher(header.space, header.rungs, header.factor, header.settings, seed=self.seed, **options)


class _BestSoFar:
    """Chooses the best validation score of the highest rung that has been reached."""

    def __init__(self, replay):
        self.replay, self.best = replay, (-1, ())

    def train(self, config, rung):
        if (result := self.replay.train(config, rung)) and (rung, result.scores) > self.best:
            self.best = rung, result.scores
            self.replay.choose(config, rung)
        return result

    def train_fully(self, config):
        all(self.train(config, rung) for rung in range(len(self.replay.header.rungs)))


def _proposed(replay, searcher, history):
    """Begin the config that is nearest to the searcher's next proposal."""
    number = len(history)
    if searcher.sampler == "random" and number >= len(searcher.try_first):
        return replay.begin()
    kept = searcher.try_first[number] if number < len(searcher.try_first) else ()
    return replay.begin(next(searcher.proposals(history, number)), kept)


def halving(replay, **options):
    """Run the product's searcher, with these changes to its defaults."""
    searcher, history, configs = replay.searcher(**options), {}, []
    while True:
        number = searcher.promotion(history, replay.budget - replay.now, more_to_come=replay.free.any())
        if number is None:
            if not replay.free.any():
                return
            configs.append(_proposed(replay, searcher, history))
            history[number := len(history)] = Entry(replay.table.changes[configs[-1]])
        rungs = history[number].rungs
        if result := replay.train(configs[number], len(rungs)):
            history[number] = replace(history[number], rungs=[*rungs, result], state="paused")
        else:
            history[number] = replace(history[number], state="failed")
        if (winner := searcher.winner(history)) is not None:
            replay.choose(configs[winner], len(history[winner].rungs) - 1)


def ours(replay):
    halving(replay, try_first=replay.header.starts_left_out)


def ours_with_all_starts(replay):
    replay.free |= replay.table.is_start
    halving(replay, try_first=replay.header.starts)


def starts_alone(replay):
    best, searcher = _BestSoFar(replay), replay.searcher(try_first=replay.header.starts_left_out, sampler="random")
    for number, start in enumerate(searcher.try_first):
        best.train_fully(replay.begin(next(searcher.proposals({}, number)), start))


def random_search(replay):
    best = _BestSoFar(replay)
    while replay.free.any():
        best.train_fully(replay.begin())


class _TpeOnTable(optuna.samplers.TPESampler):
    """Optuna's TPE, whose every proposal is moved to a config of the table before it is recorded."""

    def __init__(self, replay):
        super().__init__(seed=replay.seed)
        self.replay, self.config = replay, None
        self.spans = {key: sampling.distribution(dimension) for key, dimension in replay.header.space.items()}
        self.choices = {key: dimension.choices for key, dimension in replay.header.space.items()}

    def infer_relative_search_space(self, study, trial):
        return self.spans

    def sample_relative(self, study, trial, search_space):
        joint = super().sample_relative(study, trial, super().infer_relative_search_space(study, trial))
        point = {}
        for key, span in self.spans.items():
            value = joint[key] if key in joint else self.sample_independent(study, trial, key, span)
            point[key] = self.choices[key][span.to_internal_repr(value)] if self.choices[key] else value
        self.config = self.replay.begin(point)
        changes = self.replay.table.changes[self.config]
        return sampling.as_trial(trial.number, changes, self.spans, optuna.trial.TrialState.RUNNING).params


def tpe_with_hyperband(replay):
    header, best, sampler = replay.header, _BestSoFar(replay), _TpeOnTable(replay)
    steps = [round(header.factor) ** rung for rung in range(len(header.rungs))]
    pruner = optuna.pruners.HyperbandPruner(1, steps[-1], round(header.factor))

    def objective(trial):
        for key in trial.relative_params:
            sampling.suggest(trial, key, header.space[key])
        for rung, step in enumerate(steps):
            if (result := best.train(sampler.config, rung)) is None:
                return np.nan  # which Optuna takes for a failure
            trial.report(result.scores[0], step)
            if step < steps[-1] and trial.should_prune():
                raise optuna.TrialPruned
        return result.scores[0]

    with sampling.quietly():  # the study's name decides each trial's bracket
        study = optuna.create_study(study_name=str(replay.seed), direction="maximize", sampler=sampler, pruner=pruner)
        study.optimize(objective, n_trials=int(replay.free.sum()))


SEARCHERS = {
    "pointsea": ours,
    "pointsea without starting settings": halving,
    "starting settings alone": starts_alone,
    "random search": random_search,
    "random search with ASHA": partial(halving, sampler="random", loss_weight=0),
    "TPE with Hyperband": tpe_with_hyperband,
    "pointsea, nothing left out": ours_with_all_starts,
}


def curve(searcher, table, times, seed):
    """Replay a searcher, and return the test score that it holds at each time. Without a model, that is the worst."""
    replay = Replay(table, times[-1], seed)
    with suppress(OutOfTimeError):
        searcher(replay)
    changed, scores = np.array([(-np.inf, np.nanmin(table.test)), *replay.held]).T
    return scores[np.searchsorted(changed, times, "right") - 1]
