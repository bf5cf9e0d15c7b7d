"""Turns a graph into programs: one to predict, one for a training step, and so on.

Lowering has each layer emit its operations and their gradients. Rewriting then drops what nothing needs,
and fuses operations so that maps go through memory fewer times.
"""
