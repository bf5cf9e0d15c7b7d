"""What pytiml should compute, in slow and plain float64 NumPy. It reads descriptions, and runs none of pytiml.

A layer is a function `(layer, site, *inputs)` that returns its output and a function from that
output's gradient to a list of its inputs' gradients. Arrays are channels first, with any number of
spatial axes.
"""

from .losses import loss
from .network import Pass
from .optimizers import Optimizer, rate
from .pool import max_pool_indices, scatter

__all__ = ["Optimizer", "Pass", "loss", "max_pool_indices", "rate", "scatter"]
