"""Recognises layers that exporters spell out as several ONNX nodes.

A pattern follows its nodes one at a time, and adds its layer at the last of them.
"""
