"""Export as a C library: the plan becomes C data, beside the kernels' own C and a small interface.

The folder c/ holds that interface, with `model` in the place of an export's name.
"""
