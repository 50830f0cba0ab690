"""Joins what a host took for a task's `results` to a unit's summary."""

import json
from collections.abc import Mapping

from runs.core.summaries import Summary
from runs.core.summary_warnings import MISSING_RESULT
from workers.protocol.results import Rule, Taken

_NOT_TAKEN = Taken(problem="its host did not take it; upgrade that worker")


def join(
    summary: Summary | None, rules: Mapping[str, Rule], taken: Mapping[str, Taken]
) -> tuple[Summary | None, list[str]]:
    """The whole summary, and warnings."""
    joined = dict(summary or {})
    warnings = []
    for name in rules:
        found = taken.get(name, _NOT_TAKEN)
        if not found.value:
            warnings.append(f'{MISSING_RESULT}: "{name}": {found.problem}')
        elif name in joined and json.dumps(joined[name]) != found.value:
            clash = f"summary.json has that key too, and its value counts, not {found.value[:40]}; rename one"
            warnings.append(f'{MISSING_RESULT}: "{name}": {clash}')
        else:
            joined[name] = json.loads(found.value)
    return joined or summary, warnings
