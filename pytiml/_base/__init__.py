"""Small parts that every stage uses: shapes, records, checks of arguments, errors and text tables.

Nothing here knows what a network is. This package imports no other part of pytiml.
"""
