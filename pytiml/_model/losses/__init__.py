"""Losses, each a mean over the whole batch, however that is split.

`basic` has the usual three with their bases. The others, and sums of them, are imported on first use.
"""

from .basic import (
    IGNORED,
    MSE,
    TERMS,
    WEIGHTS,
    BinaryCrossEntropy,
    BinaryLoss,
    ClassLoss,
    CrossEntropy,
    Loss,
    SoftmaxLoss,
    Term,
)

__all__ = [
    "IGNORED",
    "MSE",
    "TERMS",
    "WEIGHTS",
    "BinaryCrossEntropy",
    "BinaryLoss",
    "ClassLoss",
    "CrossEntropy",
    "Loss",
    "SoftmaxLoss",
    "Term",
]
