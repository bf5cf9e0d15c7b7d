"""A first solution for a new head on frozen layers, which is better than descent finds from a few pictures.

Weights for the classes stop mattering once a head gets all of its training pictures right. It then fits the few of a
rare class so closely that new ones fall short of the boundary. Leaving each picture out in turn shows by how much, and
for ridge regression that has a closed form. So the head starts as a ridge, with the boundaries that suit left-out
pictures.
"""

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.shape import Array
from pytiml._layers.base import Node

RIDGES = (0.03, 0.3, 3)  # to choose from, in units of the rows' mean squared distance from their class
SMOOTHING = 0.03  # of the labels, so that classes which are far apart get a boundary halfway
FEWEST = 3  # pictures of a class, for one to be left out in earnest
MOST_CLASSES, MOST_VALUES, MOST_WITHIN_BUDGET = 100, 1 << 21, 1 << 18
NEWTON_STEPS = 30


def is_solvable(classes: int, inputs: int, labels: Array, has_budget: bool) -> bool:
    """With more pictures than that, descent does as well, and needs less memory."""
    is_small = classes <= MOST_CLASSES and len(labels) * inputs <= (MOST_WITHIN_BUDGET if has_budget else MOST_VALUES)
    return is_small and np.unique(labels).tolist() == list(range(classes))


def solve(net: CNN, head: Node, rows: Array, labels: Array, balance: bool) -> bool:
    """Sets the head's parameters, given its input for each image. Returns False if those tell nothing."""
    counts, rows = np.bincount(labels), rows.astype(float)
    targets = np.eye(len(counts))[labels]
    shares = 1 / (counts[labels] * len(counts)) if balance else np.full(len(rows), 1 / len(rows))
    variances = np.mean((rows - (targets.T @ rows / counts[:, None])[labels]) ** 2, axis=0)
    if not 0 < variances.mean() < np.inf:
        return False
    centre, priors, scales = shares @ rows, shares @ targets, 1 / np.sqrt(variances + variances.mean())
    rows, roots = (rows - centre) * scales, np.sqrt(shares)[:, None]
    left, values, right = np.linalg.svd(rows * roots, full_matrices=False)
    found = []
    for ridge in RIDGES:
        gains = values / (values**2 + ridge * (variances @ scales**2) / len(rows))
        weight = right.T @ (gains[:, None] * (left.T @ ((targets - priors) * roots)))
        fitted, leverage = rows @ weight + priors, left**2 @ (gains * values) + shares
        left_out = targets - (targets - fitted) / np.maximum(1 - leverage, 1e-9)[:, None]
        left_out = np.where(counts[labels, None] < FEWEST, (left_out + fitted) / 2, left_out)
        found.append((*calibrated(left_out, (1 - SMOOTHING) * targets + SMOOTHING / len(counts), shares), weight))
    _, sharpness, biases, weight = min(found, key=lambda each: each[0])
    weight = sharpness * scales[:, None] * weight
    params = {
        "weight": weight.T.reshape(head.uses["weight"].shape),
        "bias": sharpness * priors + biases - centre @ weight,
    }
    if not (sharpness > 0 and all(np.abs(each).max() < 1e30 for each in params.values())):
        return False
    net.set_params({f"{head.name}.{name}": each for name, each in params.items()}, strict=False)
    return True


def calibrated(scores: Array, targets: Array, shares: Array) -> tuple[float, float, Array]:
    """The least cross-entropy of those scores, and the factor and the biases that give it, by Newton's method."""
    found = np.zeros(1 + scores.shape[1])
    for _ in range(NEWTON_STEPS):
        logits = found[0] * scores + found[1:]
        logarithms = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        chances = np.exp(logarithms)
        weighted, errors = shares[:, None] * chances, shares[:, None] * (chances - targets)
        around = scores - np.sum(chances * scores, axis=1, keepdims=True)
        curvature = np.diag(np.append(np.sum(weighted * around**2), weighted.sum(axis=0)) + 1e-6)
        curvature[0, 1:] = curvature[1:, 0] = np.sum(weighted * around, axis=0)
        curvature[1:, 1:] -= weighted.T @ chances
        found -= np.linalg.solve(curvature, [np.sum(errors * scores), *errors.sum(axis=0)]) / 2  # halved, to be safe
    return -float(shares @ np.sum(targets * logarithms, axis=1)), found[0], found[1:]
