"""A task's `sweep`."""

import posixpath
import re
from typing import Any

from runs.core.names import name_problem
from runs.core.problems import Invalid
from runs.core.spec import Range, Sample, Sweep, Table
from runs.core.sweeps import sobol, stages
from runs.core.sweeps.points import Point, Points, as_number, points_of
from runs.core.sweeps.tables.delimited import SEPARATORS
from runs.core.sweeps.tables.numbers import DECIMALS
from runs.core.wording import listed, quoted
from runs.core.workflow import files, schema, values
from runs.core.workflow.reader import Reader, one_of, whole_number
from runs.core.workflow.scope import Swept
from runs.core.yaml_tree import Node
from workers.protocol import placeholders, structured
from workers.protocol.files import is_inside

# How other tools, and people, abbreviate a list of numbers.
_RANGE = re.compile(r"(\w+\.)?(a?range|linspace|logspace|seq)\(.*|[-\d.]*\.\.[-\d.]+|…")
_NUMBERS = re.compile(r"[-+\d.eE]+( +[-+\d.eE]+)+")


def read_sweep(reader: Reader, node: Node | None) -> Sweep | None:
    keys = reader.keys(node, "sweep", schema.SWEEP)
    if not keys:
        return None
    options = {key: keys[key] for key in schema.TABLE_OPTIONS if key in keys}
    if "table" not in keys and "from" not in keys:
        for key, child in options.items():
            reader.refuse(child.key_line, f'"{key}" only goes with "table" or "from"')
    return Sweep(
        table=_table(reader, keys["table"], options, "table") if "table" in keys else None,
        from_task=_table(reader, keys["from"], options, "from") if "from" in keys else None,
        zip=_zip(reader, keys.get("zip")),
        sample=_sample(reader, keys["sample"]) if "sample" in keys else None,
        grid=_lists(reader, keys.get("grid"), "grid"),
        count=reader.value(keys.get("count"), "count", _positive, 1),
        each=reader.text(keys["each"], "each") if "each" in keys else "",
        by=_by(reader, keys),
    )


def _by(reader: Reader, keys: dict[str, Node]) -> list[str] | None:
    if "by" not in keys:
        return None
    if "each" not in keys:
        reader.refuse(keys["by"].key_line, '"by" gathers the units of another task; name it with "each"')
        return None
    return list(dict.fromkeys(reader.texts(keys["by"], "by")))


def survey_stage(reader: Reader, sweep: Sweep, node: Node, source: Swept, examples: bool) -> Swept:
    """The same as `survey`, for a sweep with `each`. `source` is of the task that it names."""
    own = survey(reader, sweep.axes, node, examples)
    inherited = source.names if sweep.by is None else sweep.by
    try:
        if not source.open:
            stages.check_by(sweep, source.names)
        stages.check_axes(sweep, inherited, own.names)
    except Invalid as error:
        reader.refuse(node.key_line, str(error))
    is_open = own.open or (source.open and sweep.by is None)
    return Swept([*inherited, *own.names], is_open, stages.examples(sweep, source.examples, own.examples))


def survey(reader: Reader, sweep: Sweep | None, node: Node | None, examples: bool) -> Swept:
    """Check the sweep's table and size, and find its names. Not for `each`."""
    if sweep is None or node is None:
        return Swept(examples=[{}])
    data = files.content(reader, sweep.table.path, node.line) if sweep.table else None
    unread = isinstance(node.value, dict) and (
        "from" in node.value or ("table" in node.value and data is None)
    )
    known = sweep.model_copy(update={"from_task": None} | ({"table": None} if data is None else {}))
    try:
        points = points_of(known, lambda _: data or b"", max_units=reader.context.max_units)
    except Invalid as error:
        for problem in error.problems:
            reader.refuse(problem.line if problem.file else node.key_line, problem.message, problem.file)
        return Swept(open=True)
    reader.notes += points.notes
    return Swept(points.names, unread, _examples(points, examples) if not unread else [])


def _examples(points: Points, are_many: bool) -> list[Point]:
    return points.examples() if are_many else [point for point, _ in points[:1]]


def _positive(text: str) -> int:
    return whole_number(text, least=1, most=10**18)


def _lists(reader: Reader, node: Node | None, what: str) -> dict[str, list[str]]:
    lists = {}
    for name, child in reader.named(node, what).items():
        if child.is_null or child.value == []:
            reader.refuse(child.key_line, f"{what}: {quoted(name)} has no values")
        if name == "count" and child.plain:
            reader.refuse(
                child.key_line, f'"count" belongs beside "{what}"; write a parameter\'s values in [ ]'
            )
        spread = _spread(reader, child)
        if spread == []:
            reader.refuse(child.key_line, f"{what}: {quoted(name)} has no values, as {child.value} is empty")
        if spread is None:
            spread = [_filled(reader, item) for item in _values(reader, child, f"{what}.{name}")]
        lists[name] = spread or [""]
    return lists


def _spread(reader: Reader, node: Node) -> list[str] | None:
    """The items of a list among the run's parameters, if the axis is just its placeholder."""
    if not isinstance(node.value, str):
        return None
    found = placeholders.spans(node.value)
    if not found or found[0][:2] != (0, len(node.value)):
        return None
    whole, *path = (found[0][2] or "").split(".")
    if whole not in reader.structured:
        return None
    try:
        items = structured.part(reader.params[whole], path)
    except KeyError:
        return None
    return list(map(structured.as_text, items)) if isinstance(items, list) else None


def _filled(reader: Reader, node: Node) -> str:
    def fill(single: Node) -> str:
        return reader.filled(single, "a sweep") or ""

    if isinstance(node.value, str):
        return fill(node)
    try:
        return values.text_of(node, fill)
    except ValueError as error:
        reader.refuse(node.line, f"a sweep: {error}")
        return ""


def _values(reader: Reader, node: Node, what: str) -> list[Node]:
    """Refuse shorthand that would run as one value."""
    no_ranges = 'a sweep has no ranges; list every value, or use "sample", "count" or "table"'
    written = node.value if isinstance(node.value, list) else [node]
    bare = [str(item.value) for item in written if item.plain]
    if isinstance(node.value, dict):
        reader.refuse(node.line, f"{what}: {no_ranges}")
    elif short := next(filter(_RANGE.fullmatch, bare), None):
        reader.refuse(node.line, f"{what}: {quoted(short)} would be one value, as {no_ranges}")
    elif len(written) == len(bare) == 1 and _NUMBERS.fullmatch(bare[0]):
        reader.refuse(node.line, f"{what}: write a list as [a, b], or put {quoted(bare[0])} in quotes")
    elif isinstance(node.value, list):
        return node.value
    else:
        return reader.bracketed(node, what)
    return []


def _zip(reader: Reader, node: Node | None) -> dict[str, list[str]]:
    lists = _lists(reader, node, "zip")
    if node and len({len(items) for items in lists.values()}) > 1:
        lengths = listed(f"{name} has {len(items)}" for name, items in lists.items())
        reader.refuse(node.key_line, f"zip needs lists of the same length, but {lengths}")
        return {name: items[:1] for name, items in lists.items()}
    return lists


def _table(reader: Reader, node: Node, options: dict[str, Node], what: str) -> Table | None:
    keys = options | (
        reader.keys(node, what, schema.TABLE) if isinstance(node.value, dict) else {"path": node}
    )
    if "path" not in keys:
        reader.refuse(node.line, f'{what} needs a "path"')
    found: dict[str, Any] = _columns(reader, keys.get("columns"))
    found["options"] = reader.settings(
        keys,
        sheet=str,
        encoding=str,
        header_row=lambda text: str(_positive(text)),
        last_row=lambda text: str(_positive(text)),
        separator=one_of(*SEPARATORS),
        decimal=one_of(*DECIMALS),
    )
    if (path := reader.value(keys.get("path"), what, str, None)) is None:
        return None
    if what == "table":
        full = files.source_file(reader, path, node.line, "the table")
        return Table(path=full, **found) if full else None
    task, _, file = path.partition("/")
    if not task or not is_inside(file := posixpath.normpath(file)):
        reader.refuse(node.line, f"from: expected TASK/FILE, such as plan/points.csv, not {quoted(path)}")
        return None
    return Table(path=file, task=task, **found)


def _columns(reader: Reader, node: Node | None) -> dict[str, Any]:
    """The fields of `Table` that it sets."""
    if node and isinstance(node.value, list):
        names = reader.texts(node, "columns")
        for name in dict.fromkeys(names):
            if problem := name_problem(name):
                reader.refuse(node.line, f"columns: {problem}")
            elif names.count(name) > 1:
                reader.refuse(node.line, f'columns: "{name}" is listed twice')
        return {"names": names}
    columns = {}
    for header, child in reader.mapping(node, "columns").items():
        columns[header] = reader.text(child, "columns")
        if problem := name_problem(columns[header]):
            reader.refuse(child.line, f'columns: {problem}; write "HEADER: NAME"')
    return {"columns": columns}


def _sample(reader: Reader, node: Node) -> Sample:
    keys = reader.keys(node, "sample", schema.SAMPLE)
    ranges = {
        name: _range(reader, name, child)
        for name, child in reader.named(keys.get("ranges"), "ranges").items()
    }
    if "n" not in keys or not ranges:
        reader.refuse(node.key_line, 'sample needs "n" and "ranges", such as {n: 64, ranges: {x: [0, 1]}}')
    found = reader.settings(
        keys,
        method=one_of("random", "lhs", "sobol"),
        n=_positive,
        seed=lambda text: whole_number(text, most=2**128),
    )
    if found.get("method") == "sobol" and len(ranges) > sobol.MAX_AXES:
        reader.refuse(node.key_line, f"sobol takes at most {sobol.MAX_AXES} ranges; use lhs for more")
        del found["method"]
    found.setdefault("n", 1)
    return Sample(ranges=ranges, **found)


def _range(reader: Reader, name: str, node: Node) -> Range:
    if isinstance(node.value, dict):
        keys = reader.keys(node, name, schema.RANGE)
    else:
        items = reader.items(node, name)
        keys = dict(zip(schema.RANGE, items, strict=False)) if len(items) <= len(schema.RANGE) else {}
    if "low" not in keys or "high" not in keys:
        reader.refuse(
            node.line, f"the range of {name} must be [LOW, HIGH] or {{low: LOW, high: HIGH, scale: log}}"
        )
    found = reader.settings(keys, low=_bound, high=_bound, scale=one_of("linear", "log", "integer"))
    if "low" in found and "high" in found:
        span = Range(**found)
        if not (problem := _range_problem(span)):
            return span
        reader.refuse(node.line, f"the range of {name} {problem}")
    return Range(low=1, high=2)


def _bound(text: str) -> float:
    if (number := as_number(text)) is None or abs(number) > 1e308:
        raise ValueError(f"expected a number, not {quoted(text)}")
    return float(number)


def _range_problem(span: Range) -> str:
    if span.low > span.high:
        return "must give its low end first"
    if span.scale == "log" and span.low <= 0:
        return "must lie above zero for a log scale"
    if span.scale == "integer" and not all(
        end.is_integer() and abs(end) <= 2**53 for end in (span.low, span.high)
    ):
        return "must have whole numbers, up to 2^53, at its ends for an integer scale"
    return ""
