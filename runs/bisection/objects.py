"""A bisection as the API's object, and the shape of that."""

from datetime import datetime
from typing import Any, Literal

from runs.core.bisection.changes import Change
from runs.core.bisection.plan import Plan
from runs.models import Bisection, Trial
from runs.queries.shapes import Shape


class BisectionCause(Shape):
    kind: Literal["param", "code", "workflow", "input", "environment", "chance"]
    name: str
    patch: str
    share: float | None
    group: int
    changes: list[int]


class BisectionChange(Shape):
    kind: Literal["param", "code", "workflow", "input"]
    name: str
    label: str
    line: int | None
    removed: list[str]
    added: list[str]


class BisectionKey(Shape):
    key: str
    point: dict[str, str] | None
    values: list[str]


class BisectionStep(Shape):
    number: int
    run: int | None
    purpose: Literal["search", "confirm", "a", "b"]
    changes: list[int]
    suspects: int
    outcome: Literal["as_a", "as_b", "between", "undecided"] | None
    text: str
    position: float | None


class BisectionBrief(Shape):
    id: int | None
    url: str | None
    state: str
    message: str
    runs: list[int]
    keys: list[str]
    causes: list[BisectionCause]
    caveats: list[str]
    owner: str
    agent: str | None
    submitted_at: datetime
    ended_at: datetime | None


class WholeBisection(BisectionBrief):
    trials: list[int]
    followed: list[BisectionKey]
    changes: list[BisectionChange]
    suspects: list[int]
    steps: list[BisectionStep]
    max_trials: int
    expected_trials: int
    expected_seconds: float | None


def brief(bisection: Bisection, base_url: str) -> dict[str, Any]:
    """One that isn't saved, from a dry run, has no id and no address."""
    return {
        "id": bisection.id,
        "url": base_url + bisection.get_absolute_url() if bisection.id else None,
        "state": bisection.state,
        "message": bisection.message,
        "runs": [bisection.baseline, bisection.other],
        "keys": [probe["key"] for probe in bisection.plan["probes"]],
        "causes": bisection.causes,
        "caveats": bisection.caveats,
        "owner": bisection.owner.name,
        "agent": bisection.agent and bisection.agent.name,
        "submitted_at": bisection.submitted_at,
        "ended_at": bisection.ended_at,
    }


def whole(bisection: Bisection, base_url: str) -> dict[str, Any]:
    plan = Plan.model_validate(bisection.plan)
    trials = list(bisection.trials.all()) if bisection.id else []
    followed = [
        {
            "key": probe.key,
            "point": probe.points[0] if len(probe.points) == 1 else None,
            "values": probe.values,
        }
        for probe in plan.probes
    ]
    return brief(bisection, base_url) | {
        "trials": [trial.run for trial in trials if trial.run],
        "followed": followed,
        "changes": [_change(Change.from_json(change)) for change in bisection.changes],
        "suspects": bisection.suspects,
        "steps": [_step(trial) for trial in trials],
        "max_trials": plan.max_trials,
        "expected_trials": plan.expected_trials,
        "expected_seconds": plan.expected_seconds,
    }


def _change(change: Change) -> dict[str, Any]:
    return {name: getattr(change, name) for name in BisectionChange.model_fields}


def _step(trial: Trial) -> dict[str, Any]:
    sighting = trial.sighting or {}
    return {
        "number": trial.number,
        "run": trial.run,
        "purpose": trial.order["purpose"],
        "changes": trial.order["changes"],
        "suspects": trial.suspects,
        "outcome": sighting.get("likeness"),
        "text": sighting.get("text", ""),
        "position": sighting.get("position"),
    }
