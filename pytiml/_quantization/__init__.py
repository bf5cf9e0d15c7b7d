"""Turns a float network into one that computes in int8. docs/int8.md is the manual.

`quantizing.py` lists the steps. Each works on a `Draft` of the network, and runs parts of it with the float kernels.
"""
