"""The layers that go beyond a classic CNN: arithmetic, rearranging and normalising along any axis.

They are imported on first use, so that a network without them starts no slower.
"""
