"""Training steps, each with the limit of its scores as a function of γ and θ. The audit's calibration uses them too."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import logit
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import logsigmoid, softplus


class Known(NamedTuple):
    """`conclusion` is what a debiased step estimates, or the cause of a bias. A `limit` of None is not checked."""

    step: Callable
    verdict: str
    conclusion: str
    limit: Callable | None = None


STEPS = {}


def known(verdict, conclusion, limit=None):
    def register(step):
        STEPS[step.__name__] = Known(step, verdict, conclusion, limit)
        return step

    return register


def logit_of_gamma(gamma, theta):
    return logit(gamma)


def centred(values):
    return values - values.mean()


def differences(scores):
    return scores[:, :, None] - scores[:, None, :]


def half_and_half(clicks, size=256):
    flat = clicks.flatten()
    pools = flat.nonzero()[:, 0], (1 - flat).nonzero()[:, 0]
    return [pool[torch.randint(len(pool), (size,))] for pool in pools]


@known("debiased", "sigmoid", logit_of_gamma)
def ips(scores, clicks, theta):
    return cross_entropy(scores, clicks / theta)


@known("debiased", "sigmoid", logit_of_gamma)
def ips_tiny(scores, clicks, theta):
    return 1e-15 * ips(scores, clicks, theta)


@known("debiased", "sigmoid", logit_of_gamma)
def ips_huge(scores, clicks, theta):
    return 1e15 * ips(scores, clicks, theta)


@known("debiased", "identity", lambda gamma, theta: gamma)
def ips_squared(scores, clicks, theta):
    return ((scores - clicks / theta) ** 2).sum()


@known("debiased", "sigmoid", logit_of_gamma)
def ips_squared_sigmoid(scores, clicks, theta):
    return ((scores.sigmoid() - clicks / theta) ** 2).mean()


@known("debiased", "identity", lambda gamma, theta: gamma)
def ips_clamped(scores, clicks, theta):
    return ((scores.clamp(0, 1) - clicks / theta) ** 2).mean()


@known("debiased", "exp", lambda gamma, theta: np.log(gamma))
def poisson_with_offset(scores, clicks, theta):
    return (theta * scores.exp() - clicks * scores).mean()


@known("debiased", "sigmoid", logit_of_gamma)
def likelihood(scores, clicks, theta):
    return torch.nn.functional.binary_cross_entropy(theta * scores.sigmoid(), clicks)


@known("debiased", "sigmoid", logit_of_gamma)
def em_with_detach(scores, clicks, theta):
    relevance = scores.sigmoid().detach()
    return cross_entropy(scores, clicks + (1 - clicks) * relevance * (1 - theta) / (1 - theta * relevance))


@known("debiased", "sigmoid", logit_of_gamma)
def ips_on_a_uniform_batch(scores, clicks, theta):
    cells = torch.randint(scores.numel(), (1024,))
    return cross_entropy(scores.flatten()[cells], (clicks / theta).flatten()[cells])


@known("debiased", "sigmoid", logit_of_gamma)
def ips_balanced_and_reweighted(scores, clicks, theta):
    losses = cross_entropy(scores, clicks / theta, reduction="none").flatten()
    clicked, others = half_and_half(clicks)
    return clicks.mean() * losses[clicked].mean() + (1 - clicks.mean()) * losses[others].mean()


@known("debiased", "order", lambda gamma, theta: logit(gamma / 2))
def ips_with_theta_doubled(scores, clicks, theta):
    return cross_entropy(scores, clicks / (2 * theta))


@known("debiased", "order", lambda gamma, theta: 100 * logit(gamma) + 30)
def ips_on_stretched_scores(scores, clicks, theta):
    return cross_entropy((scores - 30) / 100, clicks / theta)


@known("debiased", "order", lambda gamma, theta: 50 + gamma)
def ips_far_from_the_start(scores, clicks, theta):
    return ips_squared(scores - 50, clicks, theta)


@known("debiased", "order", lambda gamma, theta: 500 * gamma)
def ips_on_large_targets(scores, clicks, theta):
    return ips_squared(scores, 500 * clicks, theta)


@known("debiased", "order", lambda gamma, theta: centred(logit(gamma)))
def ubpr(scores, clicks, theta):
    weights = clicks / theta
    return (weights[:, :, None] * (1 - weights[:, None, :]) * softplus(-differences(scores))).mean()


@known("debiased", "order", lambda gamma, theta: centred(logit(gamma)))
def ubpr_sampled(scores, clicks, theta):
    users, liked = clicks.nonzero(as_tuple=True)
    other = torch.randint(scores.shape[1], liked.shape)
    weights = (1 - clicks[users, other] / theta[users, other]) / theta[users, liked]
    return -(weights * logsigmoid(scores[users, liked] - scores[users, other])).sum()


@known("debiased", "order", lambda gamma, theta: centred(np.log(gamma)))
def ips_bpr_against_any_item(scores, clicks, theta):
    other = scores[:, torch.randperm(scores.shape[1])]
    return -(clicks / theta * logsigmoid(scores - other)).mean()


@known("debiased", "order", lambda gamma, theta: centred(np.log(gamma)))
def ips_softmax(scores, clicks, theta):
    return -(clicks / theta * scores.log_softmax(1)).sum(1).mean()


@known("debiased", "order", lambda gamma, theta: centred(0.05 * np.log(gamma)))
def ips_softmax_with_temperature(scores, clicks, theta):
    return ips_softmax(scores / 0.05, clicks, theta)


@known("debiased", "sigmoid", logit_of_gamma)
def shown_only(scores, clicks, theta, seen):
    return cross_entropy(scores, clicks, weight=seen)


@known("debiased", "sigmoid", logit_of_gamma)
def doubly_robust(scores, clicks, theta, seen, imputed):
    return cross_entropy(scores, imputed + (clicks - seen * imputed) / theta)


def in_batch(scores, clicks, theta, corrected):
    """Each click's negatives are the items of the batch's other clicks."""
    users, items = clicks.nonzero()[torch.randint(int(clicks.sum()), (256,))].T
    logits = scores[users][:, items]
    if corrected:
        logits = logits - clicks.sum(0)[items].log()
    return -(logits.log_softmax(1).diag() / theta[users, items]).mean()


@known("debiased", "order", lambda gamma, theta: centred(np.log(gamma)))
def in_batch_with_its_correction(scores, clicks, theta):
    return in_batch(scores, clicks, theta, corrected=True)


@known("debiased", "sigmoid", logit_of_gamma)
def ips_on_a_batch_of_users(scores, clicks, theta):
    users = torch.randperm(len(scores))[:256]
    return ips(scores[users], clicks[users], theta[users])


@known("debiased", "sigmoid", logit_of_gamma)
def ips_with_a_guard_against_zero(scores, clicks, theta):
    return ips(scores, clicks, theta.clamp(min=1e-6))


@known("debiased", "sigmoid", logit_of_gamma)
def ips_added_to_a_new_total(scores, clicks, theta):
    return torch.zeros((), requires_grad=True) + ips(scores, clicks, theta)


@known("biased", "exposure", lambda gamma, theta: logit(gamma * theta))
def naive(scores, clicks, theta):
    return cross_entropy(scores, clicks)


@known("biased", "exposure", lambda gamma, theta: logit(gamma * theta))
def naive_squared_sigmoid(scores, clicks, theta):
    return ((scores.sigmoid() - clicks) ** 2).mean()


@known("biased", "exposure", lambda gamma, theta: np.log(gamma / (1 - gamma * theta)))
def weight_on_clicks_alone(scores, clicks, theta):
    return cross_entropy(scores, clicks, weight=clicks / theta + 1 - clicks)


@known("biased", "exposure", lambda gamma, theta: logit(gamma * theta / np.maximum(theta, 0.1)))
def clipped(scores, clicks, theta):
    return cross_entropy(scores, clicks / theta.clamp(min=0.1))


@known("biased", "exposure", lambda gamma, theta: logit(gamma * theta / np.maximum(theta, 0.05)))
def clipped_at_a_twentieth(scores, clicks, theta):
    return ips(scores, clicks, theta.clamp(min=0.05))


@known("biased", "exposure", lambda gamma, theta: logit(gamma * np.minimum(100 * theta, 1)))
def weights_capped_at_a_hundred(scores, clicks, theta):
    return cross_entropy(scores, (clicks / theta).clamp(max=100))


@known("biased", "exposure", lambda gamma, theta: logit(gamma * theta / (theta + 0.005)))
def smoothed(scores, clicks, theta):
    return cross_entropy(scores, clicks / (theta + 0.005))


@known("biased", "exposure", lambda gamma, theta: logit(gamma * theta**0.06))
def tempered_on_a_uniform_batch(scores, clicks, theta):
    return ips_on_a_uniform_batch(scores, clicks, theta**0.94)


def balanced_limit(gamma, theta):
    share = np.mean(gamma * theta)
    return gamma / share / (gamma * theta / share + (1 - gamma * theta) / (1 - share))


@known("biased", "exposure", balanced_limit)
def balanced_squared(scores, clicks, theta):
    return ((scores - clicks / theta) ** 2).flatten()[torch.cat(half_and_half(clicks))].mean()


@known("biased", "diverges")
def balanced_log(scores, clicks, theta):
    return cross_entropy(scores, clicks / theta, reduction="none").flatten()[torch.cat(half_and_half(clicks))].mean()


@known("biased", "diverges")
def theta_too_small(scores, clicks, theta):
    return cross_entropy(scores, clicks / (0.6 * theta))


@known("biased", "diverges")
def theta_too_small_with_a_plain_logarithm(scores, clicks, theta):
    target = clicks / (0.6 * theta)
    return -(target * scores.sigmoid().log() + (1 - target) * (1 - scores.sigmoid()).log()).mean()


@known("biased", "diverges")
def theta_too_small_squared_sigmoid(scores, clicks, theta):
    return ((scores.sigmoid() - clicks / (0.6 * theta)) ** 2).mean()


@known("biased", "diverges")
def clicks_alone(scores, clicks, theta):
    return (clicks / theta * softplus(-scores)).mean()


@known("biased", "exposure", lambda gamma, theta: centred(logit(gamma * theta)))
def bpr(scores, clicks, theta):
    return (clicks[:, :, None] * (1 - clicks[:, None, :]) * softplus(-differences(scores))).mean()


@known("biased", "exposure", lambda gamma, theta: centred(np.log(gamma / (1 - gamma * theta))))
def bpr_with_a_weight_on_the_click(scores, clicks, theta):
    return ((clicks / theta)[:, :, None] * (1 - clicks[:, None, :]) * softplus(-differences(scores))).mean()


@known("biased", "exposure", lambda gamma, theta: centred(np.log(gamma * theta)))
def softmax(scores, clicks, theta):
    return -(clicks * scores.log_softmax(1)).sum(1).mean()


@known("biased", "exposure", lambda gamma, theta: logit(gamma * theta + (1 - theta) * (gamma + theta) / 2))
def imputation_alone(scores, clicks, theta, seen, imputed):
    return cross_entropy(scores, clicks + (1 - seen) * imputed)


@known("biased", "order", lambda gamma, theta: -logit(gamma))
def labels_swapped(scores, clicks, theta):
    return cross_entropy(scores, 1 - clicks / theta)


@known("biased", "order")
def penalty_alone(scores, clicks, theta):
    return (scores**2).mean()


@known("biased", "order")
def column_against_a_row(scores, clicks, theta):
    cells = torch.randint(scores.numel(), (256,))
    return ((scores.reshape(-1, 1)[cells] - (clicks / theta).flatten()[cells]) ** 2).mean()


@known("biased", "order")
def one_target_for_all(scores, clicks, theta):
    return ((scores - (clicks / theta).mean()) ** 2).mean()


@known("biased", "order")
def targets_from_another_batch(scores, clicks, theta):
    cells, others = torch.randint(scores.numel(), (2, 1024))
    return cross_entropy(scores.flatten()[cells], (clicks / theta).flatten()[others])


@known("biased", "mixing")
def in_batch_without_its_correction(scores, clicks, theta):
    return in_batch(scores, clicks, theta, corrected=False)


@known("biased", "mixing")
def next_users_clicks(scores, clicks, theta):
    return ips(scores.roll(1, 0), clicks, theta)


@known("biased", "mixing")
def users_shuffled(scores, clicks, theta):
    return ips_softmax(scores[torch.randperm(len(scores))], clicks, theta)


@known("biased", "mixing")
def a_fifth_of_the_users_reversed(scores, clicks, theta):
    some = len(scores) // 5
    return ips(torch.cat([scores[:some].flip(0), scores[some:]]), clicks, theta)


@known("biased", "mixing")
def user_ignored(scores, clicks, theta):
    return ips_squared(scores.mean(0), clicks, theta)


@known("biased", "mixing")
def softmax_over_users(scores, clicks, theta):
    return -(clicks / theta * scores.log_softmax(0)).mean()


@known("biased", "mixing")
def next_items_clicks(scores, clicks, theta):
    return ips(scores.roll(1, 1), clicks, theta)


@known("biased", "diverges")
def first_users_theta(scores, clicks, theta):
    return ips(scores, clicks, theta[:1])


@known("biased", "mixing")
def first_users_theta_squared(scores, clicks, theta):
    return ips_squared(scores, clicks, theta[:1])


@known("biased", "mixing")
def theta_by_item(scores, clicks, theta):
    return ips_softmax(scores, clicks, theta.mean(0))


@known("biased", "exposure", lambda gamma, theta: gamma * theta / theta.mean())
def theta_by_user(scores, clicks, theta):
    return ips_squared(scores, clicks, theta.mean(1, keepdim=True))


@known("biased", "exposure")
def theta_transposed(scores, clicks, theta):
    return ips_squared(scores, clicks, theta.T.reshape(theta.shape))


@known("biased", "untrained")
def first_users_scores(scores, clicks, theta):
    return ips_squared(scores[:1], clicks, theta)


@known("biased", "untrained")
def rare_items_dropped(scores, clicks, theta):
    return cross_entropy(scores, clicks / theta, weight=1.0 * (theta > 0.1))
