"""Recognises layers that exporters spell out as several ONNX nodes.

A pattern adds its layer at the last of its nodes. It either looks back from there, and the layers of the earlier nodes
are dropped as unused, or it follows the nodes one at a time, where no layer could stand for them.
"""
