"""Data sets: arrays in memory, and folders of pictures that are decoded on demand.

There is a reader for each layout on disk, and `sources` tells which one a path has. Augmentation is here too.
"""
