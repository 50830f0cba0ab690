"""What sets each run of a table apart: the parameters that differ, and its code."""

from collections import defaultdict

from runs.core.comparison.run_table import Record, Table

LABELLED_PARAMS = 3
LONGEST_VALUE = 24
SHORT_HASH = 7


def labels(table: Table) -> dict[int, str]:
    """By run."""
    params = [key for key in table.keys("parameters") if key in table.differing][:LABELLED_PARAMS]
    code_labels = _code_labels(table)
    found = {}
    for record in table.records:
        own = record.sections["parameters"]
        parts = [f"{key.removeprefix('params.')}={own[key][:LONGEST_VALUE]}" for key in params if key in own]
        is_other_code = record.code != table.baseline.code
        if code_labels and (is_other_code or not params):
            parts.append(code_labels[record.id])
        found[record.id] = ", ".join(parts)
    return found


def _code_labels(table: Table) -> dict[int, str]:
    """Empty if all have the same code. Two runs share a label only if they share their code."""
    if len({record.code for record in table.records}) == 1:
        return {}
    names = {record.id: _code_name(table, record) for record in table.records}
    versions: dict[str, list[tuple[str, ...]]] = defaultdict(list)
    for record in sorted(table.records, key=lambda record: record.id):
        if record.code not in versions[names[record.id]]:
            versions[names[record.id]].append(record.code)
    for record in table.records:
        namesakes = versions[names[record.id]]
        if len(namesakes) > 1:
            names[record.id] += f", version {namesakes.index(record.code) + 1}"
    return names


def _code_name(table: Table, record: Record) -> str:
    if not record.code:
        return "no code"
    if not record.commit:
        return _files(list(table.varying_files)) or f"snapshot {record.code[0][:SHORT_HASH]}"
    commit = record.commit[:SHORT_HASH]
    if not record.edited:
        return commit
    # Of many uncommitted edits, the ones that tell the runs apart come first.
    varying = set(table.varying_files)
    return f"{commit} + {_files(sorted(record.edited, key=lambda path: path not in varying))}"


def _files(paths: list[str]) -> str:
    if len(paths) > 2:
        return f"{paths[0]} and {len(paths) - 1:,} more"
    return " and ".join(paths)
