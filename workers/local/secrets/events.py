"""Masks the text in an event that a unit could have chosen."""

import json

from workers.local.secrets.spellings import Secrets
from workers.protocol.reports import Described, Finished, Plotted
from workers.protocol.results import Curve, Taken


def masked_ending(event: Finished, secrets: Secrets) -> Finished:
    changes = {
        "message": secrets.masked_text(event.message),
        "warnings": [secrets.masked_text(warning) for warning in event.warnings],
        "results": {name: _masked_result(taken, secrets) for name, taken in event.results.items()},
        "curves": harmless_curves(event.curves, secrets),
    }
    return event.model_copy(update=changes)


def masked_plot(event: Plotted, secrets: Secrets) -> Plotted:
    results = {name: _masked_result(taken, secrets) for name, taken in event.results.items()}
    return event.model_copy(update={"results": results, "curves": harmless_curves(event.curves, secrets)})


def masked_description(event: Described, secrets: Secrets) -> Described:
    """Dependencies can't be checked once they are masked, so such a result is never reused."""
    if not secrets or not secrets.name_in(json.dumps(event.model_dump())):
        return event
    return event.model_copy(update={"facts": secrets.masked_document(event.facts), "dependencies": None})


def harmless_curves(curves: dict[str, Curve], secrets: Secrets) -> dict[str, Curve]:
    return {name: curve for name, curve in curves.items() if not secrets.name_in(curve.model_dump_json())}


def _masked_result(taken: Taken, secrets: Secrets) -> Taken:
    value = taken.value
    if value:
        value = json.dumps(secrets.masked_document(json.loads(value)))
    return Taken(value=value, problem=secrets.masked_text(taken.problem))
