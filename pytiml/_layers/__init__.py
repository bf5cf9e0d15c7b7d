"""The layers that users describe a network with, a file for each family.

A layer is an immutable value that checks its arguments and works out its shape and parameters.
Its `_lower` method emits its operations, and the rules for its gradients.
"""
