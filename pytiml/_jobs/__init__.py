"""Whole jobs, from a model's name and a folder to a file: `train` and `add_classes`.

All that the commands decide is decided here, so that Python gets the same.
"""
