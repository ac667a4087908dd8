"""Build a network that shares nothing with its author's objects, or with another fit."""

import copy
import inspect
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from testbed.core.errors import FitError
from testbed.core.kinds import walk
from testbed.data.observed import Observed
from testbed.models.folds import Fold
from testbed.models.neural.networks import NETWORKS
from testbed.models.neural.options import NetworkModel


def built(model: NetworkModel, observed: Observed, fold: Fold, device: torch.device) -> nn.Module:
    """A network gets `factors` and the training `clicks` if its constructor has arguments of those names."""
    build = NETWORKS[model.network] if isinstance(model.network, str) else model.network.target
    arguments = _copied_options(model.network_options)
    named = inspect.signature(build).parameters
    if "factors" in named:
        arguments["factors"] = model.factors
    if "clicks" in named:
        cells = torch.from_numpy(np.array(fold.clicks_of(observed).clicked_cells, np.int64))
        ones = torch.ones(cells.shape[1])
        arguments["clicks"] = torch.sparse_coo_tensor(cells, ones, observed.shape, check_invariants=True).coalesce()
    network = build(*observed.shape, **arguments)
    if not isinstance(network, nn.Module):
        raise FitError(f"'{model.network}' gave a {type(network).__name__}. It must build a torch.nn.Module.")
    if isinstance(model.network, str):
        return network.to(device)
    network = _fresh_copy(network, device).train()
    if any(map(nn.parameter.is_lazy, network.parameters())):
        with torch.no_grad():
            network(*torch.zeros((2, 2), dtype=torch.long, device=device))
    return network


def tensors_of(network: nn.Module) -> list[Tensor]:
    """Its parameters, its buffers, and the tensors that are plain attributes."""
    return [value for module in network.modules() for value in walk(vars(module)) if isinstance(value, Tensor)]


def is_beyond_deepcopy(tensor: Tensor) -> bool:
    """`deepcopy` refuses the result of a forward pass, and some sparse layouts."""
    return tensor.grad_fn is not None or tensor.layout != torch.strided


def _copied_options(options: dict[str, Any]) -> dict[str, Any]:
    """A constructor may change its arguments in place."""
    tensors = [value for value in walk(options) if isinstance(value, Tensor) and is_beyond_deepcopy(value)]
    return copy.deepcopy(options, {id(tensor): tensor.detach().clone() for tensor in tensors})


def _fresh_copy(network: nn.Module, device: torch.device) -> nn.Module:
    """A constructor may adopt a tensor or a layer that outlives the fit, as `Embedding.from_pretrained` does.

    The copies are contiguous, because fused Adam ignores strides. They have one precision, because a tensor that was
    made under another default dtype would not fit the layers.
    """
    all_double = all(parameter.dtype == torch.float64 for parameter in network.parameters())
    precision = torch.float64 if all_double else torch.float32

    def fresh(tensor: Tensor) -> Tensor:
        values = tensor.detach().to(device, precision if tensor.is_floating_point() else tensor.dtype)
        if values.layout == torch.strided:
            values = values.clone(memory_format=torch.contiguous_format)
        if isinstance(tensor, nn.Parameter):
            return nn.Parameter(values, tensor.requires_grad)
        return values

    copies = {id(tensor): fresh(tensor) for tensor in tensors_of(network) if not nn.parameter.is_lazy(tensor)}
    return copy.deepcopy(network, copies).to(device)
