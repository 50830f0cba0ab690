"""People's secrets. A value leaves here only for the host that holds a lease which names it."""
