"""Imports quantised models, whose operator form `operator_form` first spells as QDQ.

`conversions` then makes floats of the weights and a layer of each rounding, so that all other operators are translated
as in a float model. At last `placing` moves the roundings into the layers before them, and restores the int8 weights.
"""
