"""What the server and its workers say to each other.

A worker calls these routes under `/api/v1/host/`, with its host token as a bearer token:

    POST register/            Hello -> Welcome. Repeatable; it also recreates the host's Redis user.
                              409 if the version is wrong or another live worker holds the token.
    POST report/              Report -> Reply. Also the heartbeat. Repeatable. 409: register first.
    POST leases/ID/blobs/     {"sha256": [...]} -> an uncompressed tar whose members are named by hash.
                              Only the lease's trees (a manifest is itself a blob), their files and times.
    POST blobs/missing/       {"sha256": [...]} -> {"missing": [...]}
    PUT  blobs/SHA256/        The raw content of one output or checkpoint file. 413: over the limit.

401 means that the token was revoked; 507, that the server's disk is full (try again later).

The server sends the Celery task `ORDERS_TASK` to the queue `QUEUE`, under the host's key prefix.
Its one argument is an `Orders` document as JSON text. Orders may be lost, repeated or reordered.
"""

RELEASE = "0.1.0"

# Raised when a change would confuse the other side. New optional fields need no new version.
VERSION = 1

QUEUE = "orders"
ORDERS_TASK = "simweb.orders"

HEARTBEAT_SECONDS = 3.0
# Four missed heartbeats, which leaves the scheduler time to mark the host within 15 s.
SILENT_SECONDS = 12.0


def celery_settings(url: str, prefix: str) -> dict[str, object]:
    """The settings of both ends. Delivery is at most once, because the database does the retrying.

    With late acknowledgement a killed worker's job starts twice, and with emulated acknowledgement
    a Redis restart leaves the worker alive but deaf.
    """
    return {
        "broker_url": url,
        "broker_transport_options": {"ack_emulation": False, "global_keyprefix": prefix},
        "broker_connection_max_retries": None,
        "broker_connection_retry_on_startup": True,
        "accept_content": ["json"],
        "task_serializer": "json",
        "task_default_queue": QUEUE,
        "task_acks_late": False,
        "task_ignore_result": True,
        "worker_prefetch_multiplier": 0,
        "worker_enable_remote_control": False,
    }
