"""Losses."""

import numpy as np

import pytiml as tm

from .activation import log_softmax, sigmoid
from .windows import per_channel


def loss(description, scores, targets):
    """The mean loss, and its gradient for the scores."""
    measure = {tm.CrossEntropy: _cross_entropy, tm.MSE: _squared_error, tm.BinaryCrossEntropy: _binary_cross_entropy}
    losses, gradient, divisor = measure[type(description)](description, np.asarray(scores, np.float64), targets)
    return (losses.sum() / divisor, gradient / divisor) if divisor else (0.0, np.zeros_like(gradient))


def _cross_entropy(description, logits, labels):
    classes, smoothing = logits.shape[1], description.label_smoothing
    weights = per_channel(description.class_weights or np.ones(classes), logits)
    labels = np.reshape(labels, (len(logits), 1, *logits.shape[2:]))
    counted = labels != description.ignore_index
    one_hot = counted & (labels == per_channel(np.arange(classes), logits))
    wanted = weights * ((1 - smoothing) * one_hot + counted * smoothing / classes)
    log_shares = log_softmax(logits)
    gradient = np.exp(log_shares) * wanted.sum(axis=1, keepdims=True) - wanted
    return -wanted * np.where(wanted > 0, log_shares, 0), gradient, (weights * one_hot).sum()


def _squared_error(description, scores, targets):
    return (scores - targets) ** 2, 2 * (scores - targets), scores.size


def _binary_cross_entropy(description, logits, targets):
    targets = np.asarray(targets, np.float64)
    yes = targets * per_channel(1 if description.pos_weight is None else description.pos_weight, logits)
    no = 1 - targets
    losses = yes * np.logaddexp(0, -logits) + no * np.logaddexp(0, logits)
    return losses, no * sigmoid(logits) - yes * sigmoid(-logits), logits.size
