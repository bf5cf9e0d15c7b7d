"""What a file computes from constants and sizes alone, which is done during the import.

`folding` and `evaluating` give the values. `tracing` and `following` say how those change with the size of the input.
"""
