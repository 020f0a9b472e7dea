"""The interface of a search space: a family of architectures, with a method that searches it.

A *genotype* describes one architecture. It is a JSON object whose key `method` is the space's name.

A search runs zero or more *rounds*, one after another, and then a *conclusion*:

- A round consists of *pieces*: independent jobs, such as training one sampled architecture each. They run side by side
  on the cluster. Each is recorded and resumed separately, and searches that agree on a round's settings share it.
- The conclusion is the search's last step. It sees the records of all rounds, and returns the genotype to retrain.
  A search without rounds does all of its work there.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pointsea.analysis.presenter import Presenter
from pointsea.records.schema import Run, Stage
from pointsea.settings import Flat, Settings
from pointsea.spaces.network import TaskNetwork
from pointsea.tasks.task import Task
from pointsea.training.problem import Problem

GenotypeJson = dict[str, Any]
Finished = Mapping[str, Sequence[Run]]
"""The records of the earlier rounds' pieces, by the round's name and in order. Pieces that failed are left out."""
Stated = Mapping[str, Sequence[Any]]
"""Every value that a spec gives each setting, fixed or varied, by its dotted name. None has been checked yet."""


class RoundPlan(NamedTuple):
    """One round of a search, as `Space.rounds` announces it."""

    name: str
    """The name that `Space.piece` is given, and that the tables show. It is also part of a folder's name."""
    pieces: int
    """The number of jobs in the round."""
    settings: Flat
    """All the settings that its pieces, and those of earlier rounds, depend on.

    Searches that agree on these, on the data and on the seed share the round. `Settings.of_search()` is the safe
    choice, and `Settings.of_round(name)` leaves out the settings that only later stages use.
    """
    trains: Stage | None = None
    """The section, "search" or "retrain", with whose recipe each piece trains a network. None if they train none.

    Time estimates use it, and so does the check that the validation data has a score to compare the pieces by.
    """


class Work(ABC):
    """One piece of a round, or a search's conclusion.

    If it is also a `pointsea.training.learner.Learner`, it is trained, with checkpoints, before `outcome` is called.
    `Done` is work that needs no training, and `Candidate` trains one architecture.
    """

    @abstractmethod
    def outcome(self) -> dict[str, Any]:
        """Return what to record of the finished work.

        Returns:
            A dictionary. A conclusion must give the `genotype`. A piece that trained an architecture gives its
            `genotype` and its `result`, for the `candidates` table. Any key that is not a field of `Run` is the
            space's own payload. Its value must be JSON, and later rounds and the presenter find it in `Run.payload`.
        """


@dataclass(frozen=True)
class Done(Work):
    """Work whose outcome is known already.

    >>> Done({"genotype": {"method": "mlps", "width": 32}}).outcome()
    {'genotype': {'method': 'mlps', 'width': 32}}
    """

    fields: dict[str, Any]
    """What `outcome` returns."""

    def outcome(self) -> dict[str, Any]:
        return self.fields


class Space[SettingsT: Settings](Presenter, ABC):
    """A search space. Subclass it, and register an instance in the entry-point group `pointsea.spaces`.

    A subclass sets `settings`, `presets` and `named_genotypes`, and implements `read_genotype`, `random_genotype`,
    `search` and `network`. One whose search has rounds also implements `rounds` and `piece`. The methods of `Presenter`
    add its drawings and plots to the report. docs/extending.md has a whole example.

    The methods run in different processes, and again after a resume. So a space keeps no state, and draws all its
    random numbers from `problem.seed`.
    """

    settings: type[SettingsT]
    """The class of its settings."""
    presets: Mapping[str, Flat]
    """Values for all settings that have no default, by the preset's name. A plug-in's default preset is `cpu`."""
    task_presets: Mapping[tuple[str, str], Flat] = {}
    """The values that a task changes in a preset, by the names of the preset and the task."""
    named_genotypes: Mapping[str, GenotypeJson]
    """Architectures that the setting `genotype` may name. It may be empty."""
    not_exportable: str | None = None
    """Why its networks cannot be exported to ONNX, if they cannot. Users see this in the error."""
    search_batches = 1
    """For time estimates, the number of batches that one training step of its search takes."""
    search_lengths: tuple[str, ...] = ("search.epochs",)
    """The whole-number settings with which its search's time grows. `train --minutes` halves them in turn to fit."""

    @abstractmethod
    def read_genotype(self, parsed: Any) -> GenotypeJson:
        """Check the parsed JSON of a user's genotype file, and return the genotype with any defaults filled in.

        Raises:
            ValueError: It is not a genotype of this space. Pydantic's ValidationError is a ValueError.
        """

    @abstractmethod
    def random_genotype(self, settings: SettingsT, problem: Problem) -> GenotypeJson:
        """Draw, with `problem.seed`, one of the genotypes that a search could find. `genotype: random` uses this."""

    def heavy_genotype(self, settings: SettingsT, problem: Problem) -> GenotypeJson:
        """Return a genotype whose retraining needs about as much memory as any that the search could find.

        Memory is checked with it before a sweep starts. By default it is a random one.
        """
        return self.random_genotype(settings, problem)

    def implied_settings(self, preset: Flat, stated: Stated, genotypes: Sequence[GenotypeJson]) -> Flat:
        """Return the values that must replace a preset's for a spec's own settings and genotypes to work.

        They hold for the whole sweep, and never replace what the spec states. By default there are none.

        Args:
            preset: The preset's values for the task.
            stated: The spec's own values.
            genotypes: The genotypes of this space that the spec gives.
        """
        return {}

    def adapted_genotype(self, genotype: GenotypeJson, settings: SettingsT) -> GenotypeJson:
        """Return a given genotype in the form that `network` builds under these settings, for a trial's record.

        By default that is the genotype itself.
        """
        return genotype

    def rounds(self, settings: SettingsT) -> list[RoundPlan]:
        """Return the rounds that run before the conclusion, in order. By default there are none."""
        return []

    def piece(self, settings: SettingsT, problem: Problem, round_name: str, number: int, finished: Finished) -> Work:
        """Return the work of one piece of a round.

        If it raises, the piece is recorded as failed and the search goes on without it, unless the whole round failed.

        Args:
            settings: The trial's settings. The result may depend only on those in the round's `RoundPlan`.
            problem: The task, dataset, device and seed of the search.
            round_name: The name of one of `rounds(settings)`.
            number: The piece's position in its round, from 0.
            finished: The records of the earlier rounds.
        """
        raise NotImplementedError("a space that has rounds must implement `piece`")

    @abstractmethod
    def search(self, settings: SettingsT, problem: Problem, finished: Finished) -> Work:
        """Return the search's conclusion: the work whose outcome holds the `genotype` to retrain.

        Args:
            settings: The trial's settings. The result may depend only on those in `settings.of_search()`.
            problem: The task, dataset, device and seed of the search. Never read its test split.
            finished: The records of all rounds.
        """

    def closing_steps(self, settings: SettingsT) -> float:
        """For time estimates, return how long the conclusion takes, in steps of the first round or else of its own.

        With 0, a conclusion that follows no rounds is taken to train for `search.epochs`.
        """
        return 0

    @abstractmethod
    def network(self, genotype: GenotypeJson, settings: SettingsT, task: Task) -> TaskNetwork:
        """Build a genotype's untrained network, with the sizes in `settings.retrain`.

        The network takes a `Batch`, whose `points` are [points of all clouds, task.channels]. It ends in the layer
        `task.output(width)`, with a row for each cloud, or for each point if `task.framing.per_point`.

        Raises:
            InputError: The genotype does not suit the task.
        """
