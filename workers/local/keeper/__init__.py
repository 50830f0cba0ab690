"""The small process that owns a slot's units and outlives the worker. Import nothing here."""
