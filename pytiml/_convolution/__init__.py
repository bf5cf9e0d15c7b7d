"""How convolutions, their adjoints and Linear become operations on the register tile."""
