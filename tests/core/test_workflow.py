import json
import textwrap

import jsonschema
import pytest

from runs.core.problems import Invalid
from runs.core.workflow import Context, decode, includes, json_schema, parse, schema, unit_resources
from workers.protocol.capabilities import TaskType

FILES = {"deck.in": b"a\n{{ rr }}\n", "t.csv": b"R (ohm),c\n1,2\n", "f.py": b""}
FILES["wide.in"] = "é\n{{ rr }}\n".encode("utf-16")
SETTINGS = {
    "properties": {"n": {"type": "integer"}, "tag": {"type": "string"}},
    "additionalProperties": False,
}
CONTEXT = Context(
    sources=("source",),
    files=FILES,
    read=FILES.__getitem__,
    left_out={"build/": "ignored"},
    profiles={"big": {"cpus": "8", "memory": "8GB"}},
    default_resources={"memory": "1GB", "time": "1h"},
    task_types={"ising": TaskType(settings_schema=SETTINGS, parallel=True)},
)


def task(**keys):
    return parse({"params": {"r": "1e-3"}, "tasks": [{"id": "a", **keys}]}, context=CONTEXT).tasks[-1]


def test_values_stay_as_written():
    text = "params: {a: 1e-3, b: 3.0, c: no, d: 007, e: }\n"
    text += "tasks: [{id: a, run: true, resources: {time: 12:30:00}}]"
    workflow = parse(decode(text.encode("utf-16")))
    assert workflow.params == {"a": "1e-3", "b": "3.0", "c": "no", "d": "007", "e": ""}
    assert workflow.tasks[0].resources.time == 45000


@pytest.mark.parametrize("value", ["", " a 'b' \"c\" $d ", "x\n y\n\n", "null", "😀: #"])
def test_a_value_survives_an_object_and_json(value):
    document = {"params": {"v": value}, "tasks": [{"id": "a", "run": ["echo", value]}]}
    for workflow in (parse(document), parse(json.dumps(document, indent="\t"))):
        assert (workflow.params["v"], workflow.tasks[0].work.run) == (value, ["echo", value])


def test_a_command_is_split_by_shell_rules_with_placeholders_whole():
    run = task(run="""p --r={{ r }} 'a | b' "" "c \\" d" \\\n {{ "{{" }}""").work.run
    assert run == ["p", "--r={{ r }}", "a | b", "", 'c " d', '{{ "{{" }}']


def test_all_problems_come_at_once_with_their_lines():
    text = "tasks:\n- id: a\n  run: x {{ indx }}\n  resources: {memroy: 1GB}\n  after: [b]\n"
    with pytest.raises(Invalid) as refusal:
        parse(text + "- id: b\n  run: x\n  run: y\n  after: a\n", file="w.yaml")
    assert str(refusal.value).splitlines() == [
        'w.yaml:3: unknown placeholder "{{ indx }}"; did you mean "index"?',
        'w.yaml:4: unknown key "memroy"; did you mean "memory"?',
        "w.yaml:5: these tasks wait for each other in a cycle: a -> b -> a",
        'w.yaml:8: repeated key "run"; it is also on line 7',
    ]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"run": "a>b"}, 'use "shell"'),
        ({"shell": "echo {{ r }}"}, r"\$SIMWEB_PARAM_r"),
        ({"run": "./build/solver"}, 'list it under "include"'),
        ({"run": "a", "templates": ["deck.in"]}, 'deck.in:2: unknown placeholder .*"r"'),
        ({"run": "a", "templates": ["wide.in"]}, 'wide.in:2: unknown placeholder .*"r"'),
        ({"call": "g.py:f"}, 'did you mean "f.py"'),
        ({"run": "a", "resources": {"memory": 500}}, "not a size"),
        (
            {"run": "a", "sweep": {"grid": {"m": ["1GB", 2]}}, "resources": {"memory": "{{ m }}"}},
            "not a size",
        ),
        ({"run": "a", "sweep": {"zip": {"x": [1], "y": [1, 2]}}}, "same length"),
        ({"run": "a", "sweep": {"table": "t.csv"}}, "t.csv:1: .*columns"),
        ({"run": "a", "sweep": {"count": 10**12}}, "over the limit"),
        ({"type": "ising", "settings": {"nn": 1}}, 'unknown setting "nn"'),
        ({"type": "ising", "settings": {"n": "x"}}, "settings.n: "),
    ],
)
def test_a_mistake_is_refused_with_its_cause(keys, message):
    with pytest.raises(Invalid, match=message):
        task(**keys)


def written(lines):
    text = "params: {r: 1}\ntasks:\n- id: a\n" + textwrap.indent(lines, "  ")
    return parse(text, file="w", context=CONTEXT).tasks[0]


@pytest.mark.parametrize("start", ["", ">\n  ", "|\n  "])
@pytest.mark.parametrize("end", ["\\", "\\ "])
def test_a_backslash_continues_a_command_in_any_style_of_yaml(start, end):
    assert written(f"run: {start}p a\\ b {end}\n  --x 1").work.run == ["p", "a b", "--x", "1"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("shell: |\n  a\n  b $SIMWEB_PARAM_R", 'w:6: .SIMWEB_PARAM_R is not set.*"SIMWEB_PARAM_r"'),
        ("shell: a ${SIMWEB_INPUT_mesh}/x", "SIMWEB_INPUT_mesh is not set"),
        ("shell: a > $SIMWEB_OUTPUT/x", 'did you mean "SIMWEB_OUT"'),
        ('run: p "$SIMWEB_OUT/x"', "write {{ out }}"),
        ("run: [python3 a.py, python3 b.py]", "each item of a list is one argument"),
        ("run: source env.sh", "needs a shell"),
        ("run: p\nenv: {PATH: '/opt/bin:$PATH'}", "w:5: env: no shell would expand"),
        ("run: p\noutputs: a.csv, b.csv", r"write a list as \[a.csv, b.csv\]"),
        ("run: p\nsweep:\n  grid:\n    x: 1, 2", r"w:7: grid.x: write a list as \[1, 2\]"),
        ("run: p\nsweep: {grid: {x: [1 2]}}", "write a list"),
        ("run: p\nsweep: {grid: {x: range(9)}}", "no ranges"),
        ("run: p\nsweep: {zip: {x: [1, ..., 9]}}", "no ranges"),
        ("run: p\nsweep: {grid: {x: [1], count: 3}}", '"count" belongs beside "grid"'),
        ("run: p\nsweep: {x: [1]}", 'belongs under "grid"'),
        ("run: p\nresources: {cpus:2}", "a space after the colon"),
        ("run: p\nsetup: x", 'belongs under "environment"'),
        ("run: p\ninputs: {x: deck.in}", "an input is a task's outputs"),
        ("run: p\ntemplates: ['*.in']", "name each file"),
        ("run: p\nenvironment: {python: 3.12}", "takes no version"),
        ("run: p\n// note\nretries: 1", "w:5: .*no // "),
    ],
)
def test_a_slip_of_the_hand_is_named_before_anything_runs(lines, message):
    with pytest.raises(Invalid, match=message):
        written(lines)


@pytest.mark.parametrize(
    "lines",
    [
        'shell: p "${SIMWEB_PARAM_x:-1}" $SIMWEB_PARAM_r $SIMWEB_URL',
        'shell: test -z "$SIMWEB_INPUT_x" || p "$SIMWEB_INPUT_x"',
        "shell: |\n  # not $SIMWEB_PARAM_x\n  p",
        "shell: p $SIMWEB_PARAM_x\nsweep: {grid: {x: ['1 2', '1..9'], count: [3]}}",
        'run: bash -c "$SIMWEB_OUT/tool"',
        "run: p\noutputs: '*.{a,b}'",
    ],
)
def test_what_only_resembles_a_slip_is_taken(lines):
    assert written(lines).id == "a"


def test_cluster_options_in_one_string_are_split():
    assert task(run="a", cluster_options="-p main -J 'a b'").work.cluster_options == [
        "-p",
        "main",
        "-J",
        "a b",
    ]


def test_a_command_may_write_or_build_an_ignored_file():
    assert task(run="solve -o build/out").work.run
    assert task(shell="make\n./build/solver").work.shell


def test_resources_come_from_the_unit_then_the_task_then_the_profile_then_the_defaults():
    spec = task(run="a", sweep={"grid": {"n": [2]}}, resources={"profile": "big", "cpus": "{{ n }}"})
    resources = unit_resources(spec, {"n": "2"})
    assert (resources.cpus, resources.memory, resources.time) == (2, 8 * 10**9, 3600)


def test_a_parallel_type_becomes_three_tasks_with_typed_settings():
    tasks = parse("tasks: [{id: a, type: ising, settings: {n: 1e3, tag: 1e3}}]", context=CONTEXT).tasks
    assert [(t.id, t.depends_on) for t in tasks] == [
        ("a-count", []),
        ("a-compute", ["a-count"]),
        ("a", ["a-compute"]),
    ]
    assert tasks[1].work.settings == {"n": 1000, "tag": "1e3"}


BOMB = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(30))


@pytest.mark.parametrize("text", [BOMB, "[" * 100_000, "#" * 2_000_000], ids=["aliases", "depth", "size"])
def test_a_document_past_a_limit_is_refused(text):
    with pytest.raises(Invalid, match="the limit of"):
        parse(text)


def test_includes_are_read_from_a_workflow_with_mistakes():
    assert (includes("include: [a, b/]\ntasks: 3"), includes("include: [")) == (["a", "b/"], [])


@pytest.mark.parametrize("key", schema.TASK)
def test_the_parser_reads_every_task_key_of_the_schema(key):
    document = {"tasks": [{"id": "a", "run": "x", key: [[{}]]}]}
    assert not jsonschema.Draft202012Validator(json_schema()).is_valid(document)
    with pytest.raises(Invalid) as refusal:
        parse(document)
    assert "unknown key" not in str(refusal.value)


def test_max_parallel_is_at_least_one():
    assert task(run="true", max_parallel=8).max_parallel == 8
    with pytest.raises(Invalid, match="at least 1"):
        task(run="true", max_parallel=0)
