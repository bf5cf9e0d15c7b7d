"""The commands, and the pictures that two of them draw.

A command is a module with `add_arguments` and `run`. Its docstring is its line in `pytiml --help`.
"""
