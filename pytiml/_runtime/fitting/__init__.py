"""What `fit` and `evaluate` may do with a network. They never see its engine.

A run may also keep things outside the arena: what frozen layers gave, and its best and its averaged parameters.
"""
