"""Quantised models, in three steps.

1. `operator_form` spells QLinearConv and its like as float operators between DequantizeLinear and QuantizeLinear.
2. `conversions` translates those two. Weights become floats, and each rounding of a map becomes a layer of the draft.
   So all other operators are translated as in a float model.
3. `placing` moves the roundings into the layers before them, and gives products their int8 weights back.
"""
