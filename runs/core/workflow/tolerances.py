"""A workflow's `tolerances`."""

from functools import partial

from runs.core.comparison.tolerances import IGNORE, read_number
from runs.core.spec import ToleranceRule
from runs.core.wording import quoted
from runs.core.workflow import schema
from runs.core.workflow.reader import Reader
from runs.core.yaml_tree import Node

MOST_RULES = 200


def read_tolerances(reader: Reader, node: Node | None) -> list[ToleranceRule]:
    written = reader.mapping(node, "tolerances")
    if node and len(written) > MOST_RULES:
        advice = "a pattern with a * covers many keys"
        reader.refuse(node.key_line, f"tolerances takes at most {MOST_RULES} patterns; {advice}")
        return []
    rules = [_rule(reader, pattern, child) for pattern, child in written.items()]
    return [rule for rule in rules if rule]


def _rule(reader: Reader, pattern: str, node: Node) -> ToleranceRule | None:
    if node.value == IGNORE:
        return ToleranceRule(pattern=pattern, ignore=True)
    if isinstance(node.value, dict) and not all(child.is_null for child in node.value.values()):
        keys = reader.keys(node, "a tolerance", schema.TOLERANCE)
        numbers = reader.settings(keys, rtol=partial(read_number, "rtol"), atol=partial(read_number, "atol"))
        return ToleranceRule(pattern=pattern, **numbers)
    if pattern in schema.TOLERANCE:
        advice = f'say what it is for, as in "*": {{{pattern}: 1e-6}}'
        reader.refuse(node.key_line, f'tolerances: "{pattern}" stands alone; {advice}')
    else:
        expected = "{rtol: X}, {atol: X}, both, or ignore"
        reader.refuse(node.key_line, f"tolerances: {quoted(pattern)} takes {expected}")
    return None
