"""Holds the reference against PyTorch, and pytiml against the reference."""

import torch
from numerics import Random, Trial, assert_close, by_input, largest


def leaf(array):
    return torch.tensor(array, dtype=torch.float64, requires_grad=True)


def compare(layers, shape, function, **options):
    """`function` takes the inputs and then the parameters that train."""
    trial = Trial(layers, shape, "float64", Random(layers, shape), **{"batch": 3} | options)
    deltas, grads = trial.expected.backward(trial.dy)
    inputs = by_input(trial.x)
    leaves = {key: leaf(value) for key, value in (inputs | trial.params).items() if key in inputs or key in grads}
    y = function(*leaves.values())
    with trial.described():
        scale = largest(*inputs.values())
        assert_close(trial.expected.output, y.detach().numpy(), "float64", trial.terms, scale, "the output")
        y.backward(torch.tensor(trial.dy[trial.outputs[0]]))
        for key, each in leaves.items():
            terms, scale = trial.terms + y[:, 0].numel(), largest(*deltas.values())
            assert_close((deltas | grads)[key], each.grad.numpy(), "float64", terms, scale, f"the gradient of {key}")
    trial.check()
