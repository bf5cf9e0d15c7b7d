"""Convolutions and their adjoints in int8, for the kernels in pyx/int8/.

`emitting` takes the direct algorithm's `schedule`, or that of `winograd` where it is cheaper.
"""
