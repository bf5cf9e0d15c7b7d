"""State dumps: what `pytiml state` shows, draws and compares.

A dump is detached from its network, so one from a device can be compared with a model on a desktop.
"""
