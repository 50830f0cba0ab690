"""Hosts that compute something from what a unit is given, so that a wrongly reused unit shows."""

import hashlib
import json
from collections import Counter

from runs.store import blobs, trees
from workers.protocol import placeholders


def result(lease, unit):
    """It depends on the command as filled, the seed, the inputs, and any script that the command names."""
    values = lease.params | unit.point | {"index": str(unit.index)}
    words = [placeholders.fill(word, values) for word in lease.work.run]
    files = [entry for tree in lease.sources.values() for entry in trees.entries(tree)]
    scripts = [blobs.read(entry["sha256"]).decode() for entry in files if entry["path"] in words]
    variables = {name: text for name, text in values.items() if f"SIMWEB_PARAM_{name}" in "".join(scripts)}
    given = {name: list(trees.entries(tree)) for name, tree in lease.inputs.items()} | unit.inputs
    read = {
        name: [(entry["path"], entry["sha256"]) for entry in entries if entry["path"] != "units.csv"]
        for name, entries in given.items()
    }
    text = json.dumps([words, scripts, variables, unit.seed, unit.point, read], sort_keys=True)
    return {"value": int(hashlib.sha256(text.encode()).hexdigest()[:8], 16)}


def work(host, fails=lambda task, unit: False):
    """Run all there is. Gives how many units of each task were computed."""
    computed = Counter()
    while leases := host.leases():
        for lease in leases:
            computed[lease.task] += len(lease.units)
            host.finish(
                lease,
                lambda unit, task=lease.task: "failed" if fails(task, unit) else "succeeded",
                summary=lambda unit, lease=lease: result(lease, unit),
            )
    return dict(computed)


def results(api, run):
    return {
        task["id"]: [(unit["point"], unit["state"], unit["summary"]) for unit in api.units(run, task["id"])]
        for task in api.run(run)["tasks"]
    }
