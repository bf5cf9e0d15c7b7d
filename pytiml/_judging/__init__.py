"""How good a model is, and why it says what it says: `evaluate` and `explain`.

The figures come from `_training`. The modules here show them as tables, as CSV and as a page.
"""
