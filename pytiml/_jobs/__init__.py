"""Whole jobs, from a model's name and a folder to a file: `train`, `add_classes` and `predict`.

All that the commands decide is decided here, so that Python gets the same.
"""
