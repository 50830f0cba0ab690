"""`repeat`, with the names that it brings: `round` and `previous.TASK`."""

from collections.abc import Mapping, Sequence
from functools import partial

from runs.core.names import PREVIOUS, ROUND
from runs.core.spec import Repeat
from runs.core.wording import quoted, suggestion
from runs.core.workflow import schema
from runs.core.workflow.conditions import read_expression
from runs.core.workflow.graph import Draft
from runs.core.workflow.reader import Reader, whole_number
from runs.core.workflow.scope import Swept
from runs.core.yaml_tree import Node

MOST_ROUNDS = 1000
_ROUND_IS_TAKEN = f'with "repeat", "{ROUND}" is the number of the round; give this parameter another name'


def add_round(reader: Reader, params: Node | None) -> None:
    """The round is a parameter of its run, and so counts wherever one does."""
    if not reader.repeats:
        return
    if ROUND in reader.params:
        reader.refuse(reader.mapping(params, "params")[ROUND].key_line, _ROUND_IS_TAKEN)
    reader.params[ROUND] = str(reader.context.round)


def read_repeat(
    reader: Reader, node: Node | None, drafts: Sequence[Draft], swept: Mapping[str, Swept]
) -> Repeat | None:
    if node is None:
        return None
    by_id = {draft.id: draft for draft in drafts}
    for draft in drafts:
        _check_task(reader, draft, by_id, swept[draft.id])
    if not isinstance(node.value, dict):
        reader.refuse(node.line, "repeat is written as {until: fit.error < 1e-3, max: 20}, or {max: 20}")
        return None
    keys = reader.keys(node, "repeat", schema.REPEAT)
    if "max" not in keys:
        reader.refuse(node.key_line, 'repeat needs "max": the most rounds that it may run')
    most = reader.value(keys.get("max"), "max", partial(whole_number, least=1, most=MOST_ROUNDS), 1)
    until = read_expression(reader, keys.get("until"), "until", by_id, is_condition=True)
    if not until:
        return Repeat(max=most)
    for name in until.tasks:
        if name in by_id and by_id[name].sweep:
            message = f'until: "{name}" is a sweep, so it has no single result; merge it in a later task'
            reader.refuse(keys["until"].line, message)
    return Repeat(until=until.text, max=most)


def _check_task(reader: Reader, draft: Draft, by_id: Mapping[str, Draft], swept: Swept) -> None:
    if draft.id == PREVIOUS:
        reader.refuse(draft.line, f'with "repeat", "{PREVIOUS}" is the round before; rename this task')
    if "sweep" in draft.keys and ROUND in swept.names:
        reader.refuse(draft.keys["sweep"].line, _ROUND_IS_TAKEN)
    for name, given in draft.previous.items():
        line = reader.mapping(draft.keys["inputs"], "inputs")[name].line
        source = by_id.get(given.task)
        if not source:
            reader.refuse(line, f"unknown task {quoted(given.task)}{suggestion(given.task, by_id)}")
        elif _is_kept_on_host(source):
            reader.refuse(
                line,
                f'the next round can\'t read what "{source.id}" keeps on its host; '
                'keep it on the server, or hand it on through a "data" path',
            )


def _is_kept_on_host(draft: Draft) -> bool:
    if draft.earlier:
        return draft.earlier.keep == "host"
    return "keep" in draft.keys and draft.keys["keep"].value == "host"
