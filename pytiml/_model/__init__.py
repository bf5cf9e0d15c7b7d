"""The whole description of a network: the graph of its layers, and the options that it is built with.

Losses, optimizers and schedules are here too. Like layers, they are values that hold no buffers.
"""
