"""Layer descriptions, a file per family."""
