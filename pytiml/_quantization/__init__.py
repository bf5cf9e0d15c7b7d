"""Turns a float network into one that computes in int8.

`quantizing.py` lists the steps, each of which works on a `Draft` of the network and runs parts of it in float.
"""
