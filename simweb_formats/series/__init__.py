"""Series of values from logs, tables and fields, and the one value that is taken from each."""
