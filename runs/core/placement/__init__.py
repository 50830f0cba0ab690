"""Who runs next, where, and at whose cost. Start at `decide`."""
