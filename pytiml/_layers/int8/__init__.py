"""Layers in int8: how they are described, and how they are lowered. Imported on first use.

docs/int8.md says what they compute.
"""
