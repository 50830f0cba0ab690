"""A working tree's content at one moment: which files count, what they hash to, and their upload."""
