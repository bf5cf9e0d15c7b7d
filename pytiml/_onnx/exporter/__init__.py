"""From a network to an ONNX file, which computes what `predict` does.

Each kind of layer has a function that writes its nodes, in the file of its family. The last node that it writes gives
the layer's output.
"""
