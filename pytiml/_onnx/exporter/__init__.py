"""From a network to an ONNX file.

Each kind of layer has a function in `layer_nodes` that writes its nodes. The file computes what `predict` does.
"""
