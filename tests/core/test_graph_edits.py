"""Edits from the graph. PyYAML's own reader is the judge of what a text means."""

import difflib
import json
import random
import re
from pathlib import Path

import pytest
import yaml

from runs.core import workflow
from runs.core.editing import fields, links
from runs.core.editing.document import Document
from runs.core.editing.edits import Add, Connect, Delete, Disconnect, Remove, Rename, Set
from runs.core.problems import Invalid

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*/*.yaml"))
BY_HAND = """\
# Étude 😀 of a spring
name:   'spring'   # kept
params: {dt: 1e-3, flag: no}

tasks:
  # the first
  - id: simulate
    run: ./solve {{ dt }}   # the solver
    sweep:
      grid:
        mu:
          - 0.10  # low
          - 1.0   # high
    # retries: 3

  - id: report
    inputs: {results: simulate}
    shell: |  # bash
      cat "$SIMWEB_INPUT_results/units.csv"
"""
SHARED = """\
x-big: &big {cpus: 4, memory: 2GB}
x-base: &base {retries: 2, env: {A: 1e-3}}
tasks:
- {id: a, run: a, resources: *big}
- <<: *base
  id: b
  run: b
  requires: &far {host: far}
- {id: c, run: c, requires: *far}
"""
WORDS = ["1e-3", "007", "no", "0.10", "é 😀", "a: b", "x #y", "*.csv", "it's", 'say "hi"', "{{ dt }}", "null"]
WORDS += ["a, b", "- x", "back\\slash", " lead", "one\ntwo", "  one\n\ttwo", "%", "a\u2028b", "x]", "2GB"]


def edited(text, *edits):
    document = Document(text)
    for edit in edits:
        document = edit.apply(document).document
    return document.text


def changes(text, *edits):
    lines = difflib.ndiff(text.split("\n"), edited(text, *edits).split("\n"))
    return [line for line in lines if line[0] in "+-"]


def put(task, path, text, kind="text"):
    return Set(task=task, path=path.split("."), text=text, kind=kind)


def meaning(text):
    return yaml.load(text, yaml.CBaseLoader)


def forms(document):
    """Each task's key and fields, and the workflow's own."""
    yield "", fields.workflow_form(document)
    entry = document.root.entry("tasks")
    for key, item in zip(links.tasks(document.values()), entry.item.entries if entry else [], strict=True):
        yield key, fields.task_form(document, item.item, {})


class Writer:
    """Lays values out at random, as people do. Each comment has a number of its own."""

    def __init__(self, chance):
        self.chance = chance
        self.comments = 0

    def comment(self):
        self.comments += 1
        return self.chance.choice(["", "", f"  # é{self.comments}: [x", f" #{self.comments}"])

    def word(self, text):
        if re.fullmatch(r"[\w.-]+", text) and text != "null" and self.chance.random() < 0.7:
            return text
        if text.isprintable() and self.chance.random() < 0.5:
            return "'" + text.replace("'", "''") + "'"
        return json.dumps(text, ensure_ascii=False).replace("\u2028", "\\u2028")

    def flow(self, value, indent=None):
        if isinstance(value, str):
            return self.word(value)
        if isinstance(value, dict):
            parts, (opening, closing) = [f"{key}: {self.flow(item)}" for key, item in value.items()], "{}"
        else:
            parts, (opening, closing) = [self.flow(item) for item in value], "[]"
        if indent is None:
            return opening + self.chance.choice([", ", ",  "]).join(parts) + closing
        commas = [","] * (len(parts) - 1) + [self.chance.choice(["", ","])]
        lines = [
            f"\n{indent}  {part}{comma}{self.comment()}" for part, comma in zip(parts, commas, strict=True)
        ]
        return f"{opening}{''.join(lines)}\n{indent} {closing}"

    def after_key(self, value, indent):
        deeper = indent + " " * self.chance.choice([1, 2, 4])
        if value == "one\ntwo":
            return f" |-{self.comment()}\n{deeper}one\n{deeper}two"
        if isinstance(value, str) or self.chance.random() < 0.4:
            return f" {self.flow(value, self.chance.choice([None, None, indent]))}{self.comment()}"
        if isinstance(value, list) and self.chance.random() < 0.3:
            deeper = indent
        return f"{self.comment()}\n{deeper}{self.block(value, deeper)}"

    def block(self, value, indent):
        if isinstance(value, dict):
            entries = [f"{key}:{self.after_key(item, indent)}" for key, item in value.items()]
        else:
            entries = [f"- {self.item(item, indent + '  ')}" for item in value]
        text = entries[0]
        for entry in entries[1:]:
            self.comments += 1
            text += (
                self.chance.choice(["", "", "", "\n", f"\n# own line {self.comments}"]) + f"\n{indent}{entry}"
            )
        return text

    def item(self, value, indent):
        if isinstance(value, dict) and self.chance.random() < 0.7:
            return self.block(value, indent)
        return self.flow(value) + self.comment()


def any_text(chance):
    def word():
        return chance.choice(WORDS)

    tasks = []
    for name in ["a", "pre-fit", "c", "d"][: chance.randint(1, 4)]:
        optional = {
            "resources": {"cpus": word(), "memory": word()},
            "sweep": {"grid": {"x": [word(), word(), word()], "y": [word()]}, "count": "2"},
            "env": {"A": word()},
            "outputs": [word(), word()],
        }
        if tasks:
            optional |= {"inputs": {"given": chance.choice(tasks)["id"]}, "after": [tasks[0]["id"]]}
        pairs = [
            ("id", name),
            ("shell", word()),
            *chance.sample(list(optional.items()), chance.randint(0, 4)),
        ]
        chance.shuffle(pairs)
        tasks.append(dict(pairs))
    whole = {"params": {"dt": word(), "rates": [word(), word()]}, "tasks": tasks, "name": word()}
    if chance.random() < 0.15:
        return json.dumps(whole, indent=chance.choice([None, 2, "\t"]), ensure_ascii=False).replace(
            "\u2028", ""
        )
    return (
        chance.choice(["", "# head\n", "---\n"]) + Writer(chance).block(whole, "") + chance.choice(["\n", ""])
    )


def any_edit(chance, document):
    """An edit, and the paths within which it may change things. A task's step is its position."""
    keys = list(links.tasks(document.values()))
    waits = links.links(document.values())
    task, sections = chance.choice(list(forms(document)))
    base = ("tasks", keys.index(task)) if task else ()
    leaves = [leaf for section in sections for each in section.fields for leaf in each.leaves()]
    written = [leaf for leaf in leaves if leaf.lines and leaf.path != ("id",)]
    leaf = chance.choice(written if written and chance.random() < 0.6 else leaves[1:])
    naming = [("tasks", index, key) for index in range(len(keys)) for key in ("inputs", "after")]
    text = chance.choice([*WORDS, "", "1, 2, 3", "[1, [2]]"])
    options = [(Set(task=task, path=leaf.path, text=text, kind=leaf.kind), [base + leaf.path])] * 4
    options.append((Remove(task=task, path=leaf.path), [base + leaf.path]))
    options.append((Add(command=chance.choice(["run", "shell"])), [("tasks", len(keys))]))
    if leaf.is_named:
        renaming = Rename(task=task, path=leaf.path, text="renamed")
        options.append((renaming, [base + leaf.path, (*base, *leaf.path[:-1], "renamed")]))
    if task:
        own = [(*base, "inputs"), (*base, "after")]
        options.append(
            (Connect(task=task, source=chance.choice(keys), only_order=chance.random() < 0.5), own)
        )
        options.append((put(task, "id", f"n{chance.randrange(999)}"), [(*base, "id"), *naming]))
        options.append((Delete(task=task), [base, *naming]))
        options += [(Disconnect(task=task, link=link), own) for link in waits[task] if link.kind in naming[0]]
    return chance.choice(options)


def leaves_of(text):
    """Each single value's spelling, by its path."""

    def walk(node, path):
        if isinstance(node, yaml.ScalarNode):
            yield path, text[node.start_mark.index : node.end_mark.index].rstrip()
        elif isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                yield from walk(item, (*path, index))
        else:
            for key, item in node.value:
                yield from walk(item, (*path, key.value))

    return dict(walk(yaml.compose(text, yaml.CBaseLoader), ()))


def lines_within(text, paths):
    """The lines of the entries at these paths. Where such an entry is alone or absent, of its holder too."""

    def last_line(node):
        if isinstance(node, yaml.ScalarNode) or node.flow_style:
            return text.count("\n", 0, len(text[: node.end_mark.index].rstrip()))
        last = node.value[-1]
        return last_line(last[1] if isinstance(last, tuple) else last)

    found = set()
    for path in paths:
        node = yaml.compose(text, yaml.CBaseLoader)
        first = last = None
        for step in path:
            if isinstance(node, yaml.ScalarNode):
                break
            is_list = isinstance(node, yaml.SequenceNode)
            entries = {
                n if is_list else e[0].value: (e, e) if is_list else e for n, e in enumerate(node.value)
            }
            if step not in entries:
                first = None if entries else first
                break
            if first is None or len(entries) > 1:
                first, last = entries[step]
            node = entries[step][1]
        if first is not None:
            start = text.count("\n", 0, first.start_mark.index)
            found.update(range(start, last_line(last) + 1))
    return found


def assert_untouched(before, after, edit, paths):
    def outside(leaves):
        return {at: spelled for at, spelled in leaves.items() if not any(at[: len(p)] == p for p in paths)}

    new = leaves_of(after)
    if isinstance(edit, Delete):
        gone = paths[0][1]
        new = {(at[0], at[1] + (at[1] >= gone), *at[2:]) if at[0] == "tasks" else at: new[at] for at in new}
    assert outside(new) == outside(leaves_of(before))

    # Every other line is still there, in order. A neighbour in brackets may gain or lose an entry or a
    # comma, and one in a block may take over a dash.
    def bare(line):
        return re.sub(r"^( *)- ", r"\1  ", line).replace(",", "")

    free = lines_within(before, paths)
    remaining = iter(map(bare, after.split("\n")))
    for number, line in enumerate(before.split("\n")):
        if number in free or not line.strip():
            continue
        if re.search(r"[\]}]", line):
            comment = re.search(r" (# é\d+: \[x|#\d+)$", line)
            assert not comment or comment[0] in after
        else:
            assert bare(line) in remaining, line


@pytest.mark.parametrize("seed", range(4))
def test_any_edit_leaves_the_rest_of_the_text_untouched(seed):
    chance = random.Random(seed)
    made = 0
    for _ in range(25):
        document = Document(any_text(chance))
        is_json = document.text.startswith("{")
        for _ in range(6):
            edit, paths = any_edit(chance, document)
            try:
                after = edit.apply(document).document
            except Invalid as refusal:
                assert re.search("cycle|already|Write a list|be a mapping", str(refusal)), (
                    edit,
                    document.text,
                )
                continue
            print(repr(edit), document.text, after.text, sep="\n-----\n")
            assert_untouched(document.text, after.text, edit, paths)
            if is_json:
                json.loads(after.text)
            made += after.text != document.text
            document = after
    assert made > 80


def test_text_to_graph_to_text_changes_nothing():
    chance = random.Random(0)
    texts = [
        BY_HAND,
        SHARED,
        *(path.read_text() for path in EXAMPLES),
        *(any_text(chance) for _ in range(25)),
    ]
    for text in texts:
        document = Document(text)
        assert document.rewritten(document.values()).text == text
        for task, sections in forms(document):
            for leaf in (leaf for section in sections for leaf in section.written):
                edit = Set(task=task, path=leaf.path, text=leaf.text, kind=leaf.kind, stays=leaf.is_named)
                assert edit.apply(document).document.text == text, edit


@pytest.mark.parametrize("word", WORDS)
def test_what_is_typed_is_what_the_workflow_gets(word):
    for text in (
        "params: {p: x}\n",
        "params:\n  p: x  # note\n",
        '{"params": {"p": "x"}}',
        "params:\n  p: >\n   x\n",
    ):
        found = meaning(edited(text, put("", "params.p", word)))["params"]["p"]
        assert found.removesuffix("\n") == word


def test_a_value_changes_in_place_and_keeps_its_comment_and_quotes():
    assert changes(BY_HAND, put("", "name", "other")) == [
        "- name:   'spring'   # kept",
        "+ name:   'other'   # kept",
    ]
    assert changes(BY_HAND, put("simulate", "sweep.grid.mu", "0.10, 0.5, 1.0", "list")) == [
        "+           - 0.5"
    ]
    assert changes(BY_HAND, put("simulate", "resources.cpus", "2")) == ["+     resources: {cpus: 2}"]
    assert edited(BY_HAND, put("report", "shell", "a\n\nb")).endswith("|  # bash\n      a\n\n      b\n")
    assert (
        edited(BY_HAND, put("simulate", "resources.cpus", "2"), put("simulate", "resources.cpus", ""))
        == BY_HAND
    )


def test_a_workflow_is_drawn_from_nothing():
    text = edited(
        "",
        Add(command="run"),
        put("command", "run", "echo {{ x }}"),
        put("command", "sweep.grid.x", "1e-3, 2", "list"),
        Add(command="shell"),
        put("script", "shell", "cd x\nls"),
        Connect(task="script", source="command"),
        put("command", "id", "solve"),
    )
    assert text == (
        "tasks:\n  - id: solve\n    run: echo {{ x }}\n    sweep:\n      grid: {x: [1e-3, 2]}\n"
        "  - id: script\n    shell: |\n      cd x\n      ls\n    inputs: {command: solve}\n"
    )
    assert [task.depends_on for task in workflow.parse(text).tasks] == [[], ["solve"]]


def test_a_wire_to_an_input_replaces_what_it_read():
    text = "tasks:\n- {id: a, run: a}\n- {id: b, run: b, inputs: {mesh: old}}\n"
    wire = Connect(task="b", source="a", input="mesh", folder="mesh")
    assert edited(text, wire) == text.replace("old", "a.mesh")


def test_json_stays_json():
    text = '{"params": {"size": ["1GB"], "n": 1}}'
    changed = edited(text, put("", "params.size", "2GB, 1e-3", "list"), put("", "params.n", "no"))
    assert changed == '{"params": {"size": ["2GB", 1e-3], "n": "no"}}'


def test_a_cycle_is_refused_by_name():
    with pytest.raises(Invalid, match="cycle: simulate → report → simulate"):
        edited(BY_HAND, Connect(task="simulate", source="report"))
    with pytest.raises(Invalid, match="cycle: report → report"):
        edited(BY_HAND, Connect(task="report", source="report"))


def test_a_new_id_is_followed_wherever_the_old_one_stood():
    text = """\
repeat: {until: ID.e < pre-fit.e, max: 2}
tolerances: {ID/a.h5: ignore, fitting.x: ignore}
tasks:
  - {id: ID, from_run: FROM}
  - {id: b, run: fit, inputs: {fit: ID.out, last: previous.ID}, after: [pre-fit, ID], when: ID.e == "fit.e"}
  - {id: c, run: c, sweep: {each: ID, from: ID/p.csv}, after: ID}
"""
    before = text.replace("ID", "fit").replace("FROM", "12")
    assert edited(before, put("fit", "id", "new")) == text.replace("ID", "new").replace(
        "FROM", "{run: 12, task: fit}"
    )


def test_a_new_id_keeps_the_tolerance_of_the_whole_task():
    text = "tolerances: {ID: {rtol: 1%}, fitting: ignore}\ntasks: [{id: ID, run: a}]\n"
    assert edited(text.replace("ID", "fit"), put("fit", "id", "new")) == text.replace("ID", "new")


def test_a_renamed_entry_keeps_its_place_though_it_came_through_an_alias():
    """The last tolerance that matches counts, and the last axis varies fastest."""
    text = """\
x-rules: &rules {fit.e: ignore, "*": {rtol: 1%}}
x-axes: &axes {a: [1, 2], b: [3, 4]}
tolerances: *rules
tasks: [{id: fit, run: a, sweep: {grid: *axes}}]
"""
    rename = Rename(task="new", path=["sweep", "grid", "a"], text="c")
    found = meaning(edited(text, put("fit", "id", "new"), rename))
    assert list(found["tolerances"]) == ["new.e", "*"]
    assert list(found["tasks"][0]["sweep"]["grid"]) == ["c", "b"]


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ('"*.csv", *.txt', ["*.csv", "*.txt"]),  # the field itself shows *.csv in quotes
        ("*.c, 'a, b' ,it's", ["*.c", "a, b", "it's"]),
        (r'"a\"b", *.c,', ['a"b', "*.c"]),
    ],
)
def test_quotes_in_a_list_are_never_taken_for_part_of_a_value(text, items):
    before = "tasks: [{id: a, run: a}]\n"
    assert meaning(edited(before, put("a", "outputs", text, "list")))["tasks"][0]["outputs"] == items
    with pytest.raises(Invalid, match="Write a list"):
        edited(before, put("a", "outputs", f'{text}, "open', "list"))


def test_an_edit_of_one_task_never_reaches_another_through_an_anchor():
    assert changes(SHARED, put("a", "resources.cpus", "8"))[1].endswith("resources: {cpus: 8, memory: 2GB}}")
    assert changes(SHARED, put("b", "env.B", "2")) == ["+   env: {A: 1e-3, B: 2}"]
    for edit in (put("b", "requires.host", "near"), Delete(task="b")):
        with pytest.raises(Invalid, match=r"as \*far"):
            edited(SHARED, edit)
    with pytest.raises(Invalid, match="comes from a << merge"):
        edited(SHARED, put("b", "retries", ""))


@pytest.mark.parametrize(
    ("task", "on_fields", "on_none"),
    [
        ("- id: a\n  run: a\n  resources: {cpus: 2, memory: 5}", ["memory"], 0),
        ("- {id: a, run: a, retries: many}", ["retries"], 0),
        ("- id: a\n  run: a\n  inputs: {x: nowhere}\n  env: {y: z}", ["x"], 0),
        ("- id: a\n  rnu: a", ["rnu"], 1),
    ],
)
def test_a_problem_goes_to_its_field(task, on_fields, on_none):
    document = Document(f"tasks:\n{task}\n")
    with pytest.raises(Invalid) as refusal:
        workflow.parse(document.text)
    sections = dict(forms(document))["a"]
    left = fields.attach(sections, refusal.value.problems, first_line=2)
    assert [leaf.name for section in sections for leaf in section.written if leaf.problems] == on_fields
    assert len(left) == on_none
