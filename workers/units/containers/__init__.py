"""Container images on any kind of host: naming, building and fetching them, and starting a unit in one."""
