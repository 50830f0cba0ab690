"""Tells change from chance in replicated results. docs/noise.md gives the method.

`findings` is what comes out, and `sentences` words it. The other modules import NumPy and SciPy, which an
idle server shouldn't hold, so they are imported only once there are replicates to judge.
"""
