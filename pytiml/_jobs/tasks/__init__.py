"""What differs from task to task in `train` and `predict`: the network, its loss and pace, and the answers.

Each task has its `Steps` in a module, and `choosing` tells which of them a model or a data set needs.
"""
