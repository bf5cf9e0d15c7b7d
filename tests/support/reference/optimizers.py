"""Optimizers and schedules."""

import math
from collections import defaultdict

import numpy as np

import pytiml as tm


class Optimizer:
    """Holds the momenta of an optimizer's description."""

    def __init__(self, description):
        self.description, self.steps = description, 0
        self.inc, self.sq_avg = defaultdict(float), defaultdict(float)

    def update(self, params, grads):
        """The parameters after one step. Those without a gradient stay."""
        lr, limit = rate(self.description.lr, self.steps), self.description.clip_norm
        grads = {key: np.asarray(grad, np.float64) for key, grad in grads.items()}
        norm = math.sqrt(sum((grad**2).sum() for grad in grads.values()))
        clip = min(1, limit / (norm + 1e-6)) if limit else 1
        step = self._sgd if isinstance(self.description, tm.SGD) else self._adam
        self.steps += 1
        return params | {key: step(key, params[key].astype(np.float64), grad * clip, lr) for key, grad in grads.items()}

    def _sgd(self, key, param, grad, lr):
        sgd = self.description
        grad = grad + sgd.weight_decay * param
        self.inc[key] = sgd.momentum * self.inc[key] + grad
        return param - lr * (grad + sgd.momentum * self.inc[key] if sgd.nesterov else self.inc[key])

    def _adam(self, key, param, grad, lr):
        adam, (beta1, beta2) = self.description, self.description.betas
        if isinstance(adam, tm.AdamW):
            param = param * (1 - lr * adam.weight_decay)
        else:
            grad = grad + adam.weight_decay * param
        self.inc[key] = beta1 * self.inc[key] + (1 - beta1) * grad
        self.sq_avg[key] = beta2 * self.sq_avg[key] + (1 - beta2) * grad**2
        mean, square = self.inc[key] / (1 - beta1**self.steps), self.sq_avg[key] / (1 - beta2**self.steps)
        return param - lr * mean / (np.sqrt(square) + adam.eps)


def rate(schedule, step):
    """The learning rate after `step` updates, within the schedule's length."""
    match schedule:
        case tm.StepLR():
            return schedule.lr * schedule.gamma ** (step // schedule.every)
        case tm.Cosine():
            return _half_cosine(schedule.lr, 0, step / schedule.steps)
        case tm.OneCycle():
            top, last = 0.3 * schedule.steps - 1, schedule.steps - 1
            if step <= top:
                return _half_cosine(schedule.peak / 25, schedule.peak, step / top)
            return _half_cosine(schedule.peak, schedule.peak / 25 / 1e4, (step - top) / (last - top))
    return schedule


def _half_cosine(start, end, progress):
    return start + (end - start) * math.sin(progress * math.pi / 2) ** 2
