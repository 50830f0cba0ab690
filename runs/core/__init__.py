"""Pure logic: no Django, no I/O and no clock."""
