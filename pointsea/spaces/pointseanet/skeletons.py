"""Builds a network in the skeleton that the settings name."""

from pointsea.errors import InputError
from pointsea.spaces.network import TaskNetwork
from pointsea.spaces.pointseanet.genotype import Chain, Genotype
from pointsea.spaces.pointseanet.network import Network
from pointsea.spaces.pointseanet.settings import SearchSettings, Shape
from pointsea.spaces.pointseanet.staged import StagedNetwork
from pointsea.tasks.task import Task


def build_network(genotype: Genotype | Chain, shape: Shape, task: Task) -> TaskNetwork:
    """Return a genotype's untrained network. Raises InputError if a chain of blocks is to make stacked cells."""
    if shape.skeleton == "staged":
        chain = genotype.as_chain()
        return StagedNetwork(chain.blocks, chain.convs, shape, task)
    if isinstance(genotype, Chain):
        raise InputError("a genotype with `blocks` needs retrain.skeleton=staged")
    return Network.of(genotype, shape, task)


def build_supernet(settings: SearchSettings, task: Task) -> TaskNetwork:
    """Return the network that holds every candidate. Its `forward` takes a batch and a `Mixture`."""
    return (StagedNetwork if settings.skeleton == "staged" else Network).supernet(settings, task)
