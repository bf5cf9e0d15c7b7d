"""Compares a quantised network with the float one.

The report and `max_drop` rest on that.
"""
