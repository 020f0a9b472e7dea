"""Replays searchers on a stored table, and reports the time that each needs to reach the others' final test scores.

    python -m benchmarks.replay TABLE.parquet [--replays 50] [--trainings N] [--plot FILE.svg]

Every searcher has one worker and the same time, and chooses on validation. Its curve is the test score of the model
that it has chosen so far, averaged over the replays. A proposal is moved to the nearest config of the table that has
not been tried. The 95% intervals resample the replays, so they do not cover the luck of the table itself.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.replay.searchers import SEARCHERS, curve, starts_alone
from benchmarks.replay.table import Table

_RESAMPLES, _TIMES = 1000, 200
_TRAININGS_A_CONFIG = 2 / 15  # successive halving then tries about half of the table
_TAILS = 0.025, 0.975


def resampled_means(curves, random):
    """Return the mean of [replays, times] curves, followed by the means of bootstrap samples of them."""
    shares = np.full(len(curves), 1 / len(curves))
    return np.vstack([shares, random.multinomial(len(curves), shares, _RESAMPLES) / len(curves)]) @ curves


def shares_to_reach(means, targets):
    """Return for each curve the share of the time from which it stays at or above its target, or infinity."""
    stays = np.minimum.accumulate((means >= targets[:, None] - 1e-12)[:, ::-1], axis=1)[:, ::-1]
    return np.where(stays[:, -1], (1 + stays.argmax(1)) / means.shape[1], np.inf)


def _with_interval(values, text):
    """Format the first value, with the interval of the others."""
    low, high = np.sort(np.quantile(values[1:], _TAILS, method="nearest"))
    return f"{text(values[0])} [{text(low)}, {text(high)}]"


def report(means, sign):
    """Print each searcher's final score, and the share of the time in which it reaches that of each."""
    print("| Searcher | Final test score |", " | ".join(f"To reach {n}" for n in range(1, len(means) + 1)), "|")
    print("|---" * (2 + len(means)) + "|")
    for number, (name, own) in enumerate(means.items(), start=1):
        shares = (shares_to_reach(own, other[:, -1]) for other in means.values())
        cells = (_with_interval(each, lambda share: f"{share:.2f}" if share <= 1 else "never") for each in shares)
        print(
            f"| {number}. {name} | {_with_interval(100 * sign * own[:, -1], '{:.1f}'.format)} |",
            *(f"{c} |" for c in cells),
        )


def plot(means, times, header, title, file):
    """Draw each searcher's mean test score against the time, with its interval."""
    from matplotlib.figure import Figure

    axes = Figure(figsize=(7, 4.5), layout="constrained").subplots()
    for name, own in means.items():
        scores = 100 * header.sign * own
        (line,) = axes.plot(times / 60, scores[0], label=name)
        axes.fill_between(times / 60, *np.quantile(scores[1:], _TAILS, axis=0), color=line.get_color(), alpha=0.15)
    # The first moments, in which there is no model yet, would take up most of the height.
    shown = 100 * header.sign * np.array([own[0, len(times) // 20 :] for own in means.values()])
    margin = 0.1 * np.ptp(shown) + 0.01
    axes.set(xlabel="CPU minutes", ylabel=f"test {header.metric}, %", ylim=(shown.min() - margin, shown.max() + margin))
    axes.set_title(title, parse_math=False)
    axes.legend(fontsize="small")
    axes.figure.savefig(file)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("--replays", type=int, default=50)
    parser.add_argument("--trainings", type=float, help="the time, in trainings to the top rung (20 for 150 configs)")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    table = Table(arguments.table)
    header, configs = table.header, int((~table.is_start).sum())
    trainings = arguments.trainings or max(2, _TRAININGS_A_CONFIG * configs)
    times = np.arange(1, _TIMES + 1) / _TIMES * trainings * np.median(table.cost.sum(1))
    title = header.dataset + " (SYNTHETIC)" * header.synthetic
    print(f"{title}: {configs} random configs, {arguments.replays} replays of {times[-1]:.0f} CPU seconds each.")
    print(f"Scores are {header.metric} in %. The other cells are shares of that time.\n")
    random, means = np.random.default_rng(0), {}
    for name, searcher in SEARCHERS.items():
        if searcher is not starts_alone or header.starts_left_out:
            curves = np.array([curve(searcher, table, times, seed) for seed in range(arguments.replays)])
            means[name] = resampled_means(curves, random)
    report(means, header.sign)
    if not header.starts_left_out:
        print("\nEvery starting setting was learned from this dataset, so none is left to replay alone.")
    if arguments.plot:
        plot(means, times, header, title, arguments.plot)


if __name__ == "__main__":
    main()
