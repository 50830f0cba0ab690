"""A sweep's points, from grids, samples and tables."""
