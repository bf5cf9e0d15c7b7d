"""The loops over a data set: `fit` and `evaluate`.

They cut the data into batches, keep the place for a checkpoint, and share the work among MPI ranks.
"""
