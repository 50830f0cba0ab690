"""The scheduler: reads the queue, asks `runs.core.placement`, and records and sends what that decides."""
