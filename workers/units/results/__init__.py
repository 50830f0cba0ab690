"""A task's `results`, as any kind of host takes them from what a unit wrote."""
