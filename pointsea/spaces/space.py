"""What a search space provides. Genotypes cross this interface as JSON objects."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from torch import nn

from pointsea.settings import Flat, Settings
from pointsea.tasks.task import Task
from pointsea.training.learner import Learner
from pointsea.training.problem import Problem

SettingsT = TypeVar("SettingsT", bound=Settings)
GenotypeJson = dict[str, Any]


class Search(Learner):
    @abstractmethod
    def genotype(self) -> GenotypeJson:
        """The best architecture so far."""


class Space(ABC, Generic[SettingsT]):
    settings: type[SettingsT]
    presets: Mapping[str, Flat]
    task_presets: Mapping[tuple[str, str], Flat] = {}  # by preset and task: what that task changes
    named_genotypes: Mapping[str, GenotypeJson]
    not_exportable: str | None = None  # why its networks have no ONNX form

    @abstractmethod
    def read_genotype(self, parsed: Any) -> GenotypeJson:
        """Check a genotype file's contents, raising pydantic's ValidationError."""

    @abstractmethod
    def random_genotype(self, settings: SettingsT, seed: int) -> GenotypeJson:
        """Drawn uniformly from what a search with these settings could return."""

    @abstractmethod
    def search(self, settings: SettingsT, problem: Problem) -> Search: ...

    @abstractmethod
    def network(self, genotype: GenotypeJson, settings: SettingsT, task: Task) -> nn.Module:
        """A module from a `Batch` to the task's outputs."""
