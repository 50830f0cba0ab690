import itertools
import re
from pathlib import Path

import pytest

from tests.clusters.test_endings import lease_of
from workers.clusters.phases import TRANSITIONS, IllegalTransition, Phase
from workers.clusters.state import UNKNOWN, WITHDRAWN, Exit, Unit

EXIT = Exit(code=0, cause="", ended=2, cpu_seconds=0, log_size=0, listed=True, read_at=2)


def unit_in(phase):
    return Unit(lease_of(), "own/0.0.l", 0, phase)


def test_a_move_that_the_table_lacks_is_refused_and_changes_nothing():
    unit = unit_in(Phase.WITHDRAWN)
    with pytest.raises(IllegalTransition, match="from withdrawn to running"):
        unit.move_to(Phase.RUNNING)
    with pytest.raises(AttributeError):
        unit.phase = Phase.RUNNING
    assert unit.phase is Phase.WITHDRAWN


def test_every_phase_can_be_reached_and_can_be_closed():
    assert set().union(*TRANSITIONS.values()) == set(Phase)
    assert {phase for phase in Phase if Phase.CLOSED not in TRANSITIONS[phase]} == {Phase.CLOSED}


def test_a_units_files_may_show_in_any_order_and_any_number_of_times():
    for readings in itertools.product([UNKNOWN, WITHDRAWN, "job", EXIT], repeat=4):
        unit = unit_in(Phase.QUEUED)
        for reading in readings:
            if reading is EXIT:
                unit.record_exit(EXIT)
            else:
                unit.record_claim(reading, now=1)
        winner = next((reading for reading in readings if reading in ("job", WITHDRAWN)), None)
        assert winner in (None, unit.claim)
        assert (unit.phase is Phase.EXITED) == (unit.exit is not None)
        if unit.may_have_started:
            before = unit.phase
            unit.move_to(Phase.COLLECTING)
            unit.postpone_collecting()
            assert unit.phase is before


def test_the_diagram_in_the_docs_is_the_table():
    page = (Path(__file__).parents[2] / "docs/design/cluster-units.md").read_text()
    drawn = set(re.findall(r"^ +(\w+) --> (\w+)", page, re.MULTILINE))
    table = {(before, after) for before in Phase for after in TRANSITIONS[before]}
    # The page says once, in words, that every phase can be closed.
    assert drawn <= table
    assert {after for _, after in table - drawn} <= {Phase.CLOSED}
