"""Running a server for years: notifications, usage, cleanup, backups and metrics."""
