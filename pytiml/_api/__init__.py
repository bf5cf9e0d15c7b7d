"""The network as users hold it: `CNN`, its built layers, `load`, and the reports.

This package checks the arrays that callers pass and takes the locks. It leaves the computing to the runtime.
"""
