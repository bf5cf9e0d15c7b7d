"""The networks of `pytiml.models`, and their pretrained weights."""
