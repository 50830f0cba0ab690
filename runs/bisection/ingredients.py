"""From a run to what went into it, and from a mix of two runs to a submission."""

from collections.abc import Mapping

from runs.bodies import Source, Submission
from runs.core.bisection.changes import Ingredients, Tree, plain_workflow
from runs.core.names import ROUND
from runs.models import Run
from runs.store import blobs, trees


def of(run: Run) -> Ingredients:
    found = {}
    for source in run.sources:
        entries = list(trees.entries(source["snapshot"]))
        times = trees.file_times(source["times"], entries) if source.get("times") else None
        found[source["name"]] = Tree(source, entries, times)
    stood_for = filter(None, (task.spec.from_run for task in run.tasks.all()))
    aliases = {place.named: place.run for place in stood_for}
    params = dict(run.params)
    if run.repeat:  # no submission can set it
        del params[ROUND]
    derived = plain_workflow(run.text).get("derive")
    if isinstance(derived, dict):  # each trial derives its own, so these are no changes in themselves
        params = {name: text for name, text in params.items() if name not in derived}
    return Ingredients(run.text, run.file, run.directory, params, run.seed, found, aliases)


def as_submission(mix: Ingredients, made: Mapping[str, bytes]) -> Submission:
    """Stores its snapshots. `made` has the content that neither run has."""
    return Submission(
        workflow=mix.text,
        file=mix.file,
        directory=mix.directory,
        params=dict(mix.params),
        seed=mix.seed,
        aliases=dict(mix.aliases),
        sources=[_stored(tree, made) for tree in mix.trees.values()],
    )


def _stored(tree: Tree, made: Mapping[str, bytes]) -> Source:
    for sha256 in {entry.get("sha256", "") for entry in tree.entries} & made.keys():
        blobs.put([made[sha256]])
    snapshot = trees.make_snapshot([entry.copy() for entry in tree.entries])
    times = blobs.put([tree.times.encode()])[0] if tree.times else None
    return Source.model_validate(tree.record | {"snapshot": snapshot.id, "times": times})
