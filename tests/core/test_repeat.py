import pytest

from runs.core import workflow
from runs.core.problems import Invalid
from runs.core.spec import Input, Repeat

FIT = "tasks: [{id: fit, run: fit}]"


def test_a_round_knows_its_number_and_reads_the_round_before():
    text = """
    params: {rounds: 7}
    repeat: {until: fit.error < 1e-3 and round > 1, max: "{{ rounds }}"}
    tasks:
      - id: fit
        inputs: {last: previous.fit, model: previous.fit.models/best}
        run: fit {{ inputs.last }} {{ round }}
    """
    parsed = workflow.parse(text, context=workflow.Context(round=3))
    assert parsed.repeat == Repeat(until="fit.error < 1e-3 and round > 1", max=7)
    assert parsed.params == {"rounds": "7", "round": "3"}
    [fit] = parsed.tasks
    assert fit.previous == {"last": Input(task="fit"), "model": Input(task="fit", folder="models/best")}
    assert not fit.inputs and not fit.depends_on


def test_without_repeat_its_names_are_free():
    text = """
    params: {round: 5}
    tasks: [{id: previous, run: a}, {id: b, inputs: {x: previous.fit}, run: "b {{ round }}"}]
    """
    parsed = workflow.parse(text, overrides={"round": "6"})
    assert parsed.params == {"round": "6"}
    assert parsed.tasks[1].inputs == {"x": Input(task="previous", folder="fit")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"repeat: 3\n{FIT}", "repeat is written as"),
        (f"repeat: {{until: fit.e < 1}}\n{FIT}", 'repeat needs "max"'),
        (f"repeat: {{max: 0}}\n{FIT}", "from 1 to 1,000"),
        (f"repeat: {{max: 1001}}\n{FIT}", "over the limit"),
        (f"repeat: {{max: 2, untill: x}}\n{FIT}", 'did you mean "until"'),
        (f"repeat: {{max: 2, until: fitt.e < 1}}\n{FIT}", 'did you mean "fit"'),
        (f"repeat: {{max: 2, until: fit.e - 1}}\n{FIT}", "never true or false"),
        (f"repeat: {{max: 2}}\nparams: {{round: 1}}\n{FIT}", "the number of the round"),
        (
            "repeat: {max: 2}\ntasks: [{id: a, run: a, sweep: {grid: {round: [1]}}}]",
            "the number of the round",
        ),
        ("repeat: {max: 2, until: a.x < 1}\ntasks: [{id: a, run: a, sweep: {count: 2}}]", "is a sweep"),
        ("repeat: {max: 2}\ntasks: [{id: previous, run: a}]", "rename this task"),
        ("repeat: {max: 2}\ntasks: [{id: fit, run: a, inputs: {x: previous.fitt}}]", 'did you mean "fit"'),
        ("repeat: {max: 2}\ntasks: [{id: a, run: a, keep: host, inputs: {x: previous.a}}]", "on its host"),
        ("tasks: [{id: a, run: a, inputs: {x: previous.a}}]", 'in a workflow with "repeat"'),
    ],
)
def test_a_faulty_loop_is_refused(text, message):
    with pytest.raises(Invalid, match=message):
        workflow.parse(text)


def test_the_round_cannot_be_set():
    with pytest.raises(Invalid, match="counts the rounds"):
        workflow.parse(f"repeat: {{max: 2}}\n{FIT}", overrides={"round": "1"})
