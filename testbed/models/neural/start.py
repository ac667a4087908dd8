"""Where a user's network starts, and how each of its parameters is penalised and stepped.

A layer on top of a table can undo the table's penalty, by growing while the table shrinks. To penalise the layer too is
worse: zero is then a local minimum, and the network falls into it before it has learnt anything. So `l2` acts on the
tables alone, and the layers are held to a maximum norm.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from testbed.core.errors import FitError

# The spread at which tables start. At PyTorch's 1 the scores are so noisy that the first steps zero the layers.
TABLE_SCALE = 0.25
# A layer's parameters act on every cell, so at a table's step size they overshoot.
LAYER_STRIDE = 0.2


class Rows(NamedTuple):
    """The axis along which a table's rows lie, and a row that must stay as it is."""

    axis: int
    padding: int | None = None


class RandomDraws(TorchFunctionMode):
    """Records what a constructor draws at random, which tells a start that may be changed from a pretrained one."""

    def __init__(self) -> None:
        super().__init__()
        self.draws: list[Tensor] = []

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if re.fullmatch(r"randn?|(kaiming_)?(normal|uniform)_?", function.__name__):
            self.draws.append(result.detach().clone())
        return result

    def gave(self, parameter: Tensor) -> bool:
        """Most entries must match, and not all, since a padding row is overwritten."""
        alike = (draw.to(parameter) for draw in self.draws if draw.shape == parameter.shape)
        return any(2 * (draw == parameter).sum() > parameter.numel() for draw in alike)


@torch.no_grad()
def start_network(
    network: nn.Module, draws: RandomDraws, shape: tuple[int, int], level: float, l2: float
) -> list[dict[str, Any]]:
    """Return the optimiser's groups. `stride` scales a group's rate, and `max_norm` bounds its parameter.

    `level` is the best score if every cell had the same.
    """
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    if not trained:
        raise FitError("The network has no parameters to train. Unfreeze its layers, or make them its attributes.")
    _start_biases(network, draws, level)
    tables = _tables(network, shape)
    for table in tables:
        if draws.gave(table):
            _scale_to(table, min(table.norm().item(), TABLE_SCALE * table.numel() ** 0.5))
    others = [parameter for parameter in trained if parameter not in tables]
    groups = [{"params": [table], "weight_decay": 2 * l2, "rows": rows} for table, rows in tables.items()]
    if not any(table.squeeze().ndim > 1 for table in tables):
        # With no factors to learn, the layers must carry the scale of the scores and the penalty.
        return groups + [{"params": [other], "weight_decay": 2 * l2 * (other.ndim > 1)} for other in others]
    _start_gains(network)
    return groups + [_start_layer(other, draws) for other in others]


def centre_penalties(groups: list[dict[str, Any]]) -> None:
    """Turn weight decay into a pull towards the mean row. That row is free, so factors can stand in for biases."""
    for group in groups:
        table = group["params"][0]
        if "rows" in group and table.grad is not None:
            axis, padding = group["rows"]
            table.grad -= group["weight_decay"] * table.detach().mean(axis, keepdim=True)
            if padding is not None:
                table.grad[padding] = 0


def limit_norms(groups: list[dict[str, Any]]) -> None:
    for group in groups:
        if "max_norm" in group:
            weights = group["params"][0].detach()
            weights *= (group["max_norm"] / weights.norm()).clamp(max=1)


def _tables(network: nn.Module, shape: tuple[int, int]) -> dict[Tensor, Rows]:
    """Trained embeddings, and bare parameters with an entry for each user or item."""
    sizes = {*shape, sum(shape)}
    tables = {}
    for module in network.modules():
        for parameter in module.parameters(recurse=False):
            axes = [axis for axis, size in enumerate(parameter.shape) if size in sizes]
            if isinstance(module, nn.Embedding | nn.EmbeddingBag):
                tables[parameter] = Rows(0, module.padding_idx)
            elif axes and not isinstance(module, nn.Linear) and not _is_norm_layer(module):
                tables[parameter] = Rows(axes[0])
    return {table: rows for table, rows in tables.items() if table.requires_grad}


def _start_biases(network: nn.Module, draws: RandomDraws, level: float) -> None:
    """Random biases would keep each ReLU linear for small inputs, so users and items could not interact."""
    layers = [module for module in network.modules() if isinstance(module, nn.Linear) and module.bias is not None]
    biases = [layer.bias for layer in layers if layer.bias.requires_grad and draws.gave(layer.bias)]
    for bias in biases:
        bias.zero_()
    if outputs := [bias for bias in biases if bias.numel() == 1]:
        outputs[-1].fill_(level)


def _start_gains(network: nn.Module) -> None:
    """A norm layer gives what passes through it the scale of its gain, whatever that of the tables."""
    for module in filter(_is_norm_layer, network.modules()):
        gain = getattr(module, "weight", None)
        if gain is not None and gain.requires_grad and (gain == 1).all():
            gain.fill_(TABLE_SCALE)


def _start_layer(parameter: Tensor, draws: RandomDraws) -> dict[str, Any]:
    """A matrix's limit is the norm at which a head's weights are each ±1. A pretrained one keeps a larger norm."""
    if parameter.ndim < 2:
        # A single number is the global bias, which may need large steps.
        return {"params": [parameter], "stride": 1 if parameter.numel() == 1 else LAYER_STRIDE}
    limit = max(parameter.shape) ** 0.5
    if draws.gave(parameter):
        _scale_to(parameter, limit)
    stride = LAYER_STRIDE / parameter[0].numel() ** 0.5
    return {"params": [parameter], "stride": stride, "max_norm": max(limit, parameter.norm().item())}


def _is_norm_layer(module: nn.Module) -> bool:
    return isinstance(module, nn.BatchNorm1d | nn.LayerNorm | nn.RMSNorm | nn.GroupNorm)


def _scale_to(parameter: Tensor, norm: float) -> None:
    parameter *= norm / parameter.norm().clamp(min=1e-12)
