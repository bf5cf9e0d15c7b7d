"""Recordings of sound and sensors: their files, the layouts of those, and the windows that a network sees.

All of them are read into memory.
"""
