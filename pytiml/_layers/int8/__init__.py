"""Layers in int8: how they are described, and how they are lowered. Imported on first use.

docs/reference/precision.md says what they compute.
"""
