"""From an ONNX file to layers and parameters.

`translation` walks the graph and hands each node to its operator or to a pattern, which add layers to a `draft`.
Whatever has no exact counterpart is refused by name.
"""
