"""The worker's line to the server: orders in by Celery; reports, logs and files out by HTTP."""
