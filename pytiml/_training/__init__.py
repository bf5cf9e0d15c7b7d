"""The loops over a data set: `fit`, and the pass that measures.

They cut the data into batches, keep the place for a checkpoint, and share the work among MPI ranks.
"""
