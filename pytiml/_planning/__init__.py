"""Gives every buffer of the programs its place in memory, before any is allocated.

Buffers that are in use at different times share the pool. Under a memory budget, this stage searches for
the fastest plan that fits, with leaner algorithms, recomputation and micro-batches.
"""
