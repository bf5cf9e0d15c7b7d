"""Reading data sets and pictures, and serving them in batches."""
