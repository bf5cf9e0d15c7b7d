"""Translators for single ONNX operators, a file for each family.

Each file has a table from operator names to functions. A function takes one `Call`, and gives the node's result.
"""
