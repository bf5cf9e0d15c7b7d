"""How convolutions, their gradients and Linear become operations on the register tile.

It chooses between the direct algorithm and Winograd's, and cuts the work into tasks that fit the cache.
Every choice depends on shapes and the build alone, so the number of threads never changes a result.
"""
