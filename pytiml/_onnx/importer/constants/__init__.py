"""What a file computes from constants and sizes alone, which is done during the import.

`folding` and `evaluating` give the values. The other modules say how those change with the input's size.
"""
