"""JSON that every parser reads: NaN and the infinities go as text, and times as ISO 8601."""

import json
from datetime import datetime
from typing import Any

from runs.core import summaries


def _moment(value: object) -> str:
    if isinstance(value, datetime):
        return value.isoformat(timespec="microseconds")
    raise TypeError(f"{type(value).__name__} is not JSON")


def strict_json(data: Any) -> bytes:
    try:
        return json.dumps(data, allow_nan=False, separators=(",", ":"), default=_moment).encode()
    except ValueError:
        return json.dumps(summaries.strict(data), separators=(",", ":"), default=_moment).encode()
