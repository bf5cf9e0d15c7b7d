"""The tables for int8.

`files` has each runtime's own quantiser convert a network, and `tables` times the results.
"""
