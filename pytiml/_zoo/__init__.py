"""Well-known networks, as lists of layers, and their pretrained weights.

`pytiml.models` and the command line build them from here. Weights come from safetensors files or from the hub.
"""
