"""Reads and writes files: models, checkpoints, TOML descriptions, pictures and plots.

What a saved network holds is fixed by a schema. A write replaces its target only once it is complete.
"""
