"""Allocates a plan's memory, binds each operation to its kernel, and runs the programs.

The engine here holds all that changes while a network lives: parameters, state and the progress of training.
Outside this package, only `CNN` touches it.
"""
