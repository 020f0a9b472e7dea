"""Starts a network from a trained model's weights, and freezes its body. It works for any search space."""

from torch import nn

from pointsea.data.about import About
from pointsea.tasks.normals import Normals
from pointsea.tasks.task import Output
from pointsea.training.model import Model
from pointsea.training.problem import Problem


def about_after(trained: Model, problem: Problem) -> About:
    """Describe the data for a model that starts from `trained`, so that its network gets clouds the same way up.

    Predicted normals are turned back. Inputs are not turned for a plug-in's task whose outputs may be directions.
    """
    about, up = problem.dataset.about, trained.about.network_up or trained.about.up
    can_turn = problem.task.turns_votes or isinstance(problem.task, Normals)
    return about.model_copy(update={"network_up": up}) if up != about.up and can_turn else about


def _predicts_the_same(model: Model, trained: Model) -> bool:
    """Return whether the outputs of the two models mean the same."""
    fields = model.task.knows or (() if model.task.framing.per_point else ("classes",))
    has_same_names = all(getattr(model.about, field) == getattr(trained.about, field) for field in fields)
    return model.settings.task == trained.settings.task and has_same_names


def copy_weights(trained: Model, model: Model) -> list[nn.Module]:
    """Copy a trained model's weights into a new model of the same architecture, and return the layers left as they are.

    Those are the task's `Output` layer, unless the classes are the same, and any other layer whose shape depends on
    the classes, such as one that is told the category in part segmentation.
    """
    stored, wanted = trained.network.state_dict(), model.network.state_dict()
    unfit = (name for name in wanted if name not in stored or stored[name].shape != wanted[name].shape)
    fresh = {name.rpartition(".")[0] for name in unfit}
    if not _predicts_the_same(model, trained):
        fresh |= {name for name, layer in model.network.named_modules() if isinstance(layer, Output)}
    model.network.load_state_dict(
        {name: (wanted if name.rpartition(".")[0] in fresh else stored)[name] for name in wanted}
    )
    return [model.network.get_submodule(name) for name in sorted(fresh)]


def freeze_body(network: nn.Module, fresh: list[nn.Module]) -> list[nn.Module]:
    """Let only the network's `head`, its `Output` layer and the `fresh` layers learn.

    Returns:
        The frozen modules. They must be kept in eval mode, so that BatchNorm's statistics do not change either.
    """
    learning = [*fresh, *(layer for layer in network.modules() if isinstance(layer, Output))]
    if isinstance(head := getattr(network, "head", None), nn.Module):
        learning.append(head)
    network.requires_grad_(False)
    for module in learning:
        module.requires_grad_(True)
    inside = {layer for module in learning for layer in module.modules()}
    # Dropout has no state, and goes on working in front of a layer that learns.
    return [module for module in network.modules() if module.state_dict() and inside.isdisjoint(module.modules())]
