"""After a restart: matches the last worker's open leases with the keepers and exit files that it left."""

from contextlib import suppress
from typing import Any, NamedTuple

from workers.link.spool import Recovered
from workers.local.attempt import LaunchNote
from workers.local.keeper.link import KeeperGone, KeeperLink
from workers.local.keeper.messages import Busy, KeeperState, StopJob, token_of
from workers.local.keeper_jobs import unit_token
from workers.local.lease_runner import Adoption
from workers.local.slots import Slot, Slots
from workers.protocol.orders import Lease, UnitOrder
from workers.units.probing import RECORDED_KEYS, Facts


class Resumed(NamedTuple):
    lease: Lease
    units: list[UnitOrder]  # those that are left
    adoption: Adoption | None  # if the first of them had been launched


class _Found(NamedTuple):
    slot: Slot
    state: KeeperState | None


class Recovery:
    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self._unclaimed: dict[str, _Found] = {}
        for slot in slots.left_behind():
            state = None
            if slot.control.exists():
                slot.link, state = KeeperLink.find(slot.control)
            if state:
                slot.last_token = token_of(state)
            self._unclaimed[slot.name] = _Found(slot, state)

    def resume(self, recovered: Recovered) -> Resumed:
        lease = recovered.lease
        unsettled = set(recovered.unsettled())
        notes = [_read_note(note) for note in recovered.notes]
        unlaunched = unsettled - {note.index for note in notes}
        units = [unit for unit in lease.units if unit.index in unlaunched]
        # A lease's units run in turn, so only the last one launched can be without a result.
        if not notes or notes[-1].index not in unsettled:
            return Resumed(lease, units, None)
        note = notes[-1]
        launched = next(unit for unit in lease.units if unit.index == note.index)
        return Resumed(lease, [launched, *units], self._adoption(lease, note, _facts_before(recovered)))

    def clear_out_the_rest(self) -> None:
        """End whatever runs in a slot that no lease has claimed."""
        for slot, state in self._unclaimed.values():
            if slot.link and isinstance(state, Busy):
                slot.link.send(StopJob(token="", stop="cancelled", grace=0))
                with suppress(KeeperGone):
                    slot.link.wait_for_result()
            self._slots.give_back(slot)

    def _adoption(self, lease: Lease, note: LaunchNote, facts: Facts) -> Adoption | None:
        """None if the keeper never got the unit, which can then be launched afresh."""
        if found := self._unclaimed.get(note.slot):
            if found.state and token_of(found.state) == note.after:
                return None
            if not found.state or token_of(found.state) == unit_token(lease, note.index):
                del self._unclaimed[note.slot]
                return Adoption(found.slot, note, found.state, facts)
        # Its slot is gone or has had other work since, so it is reported as lost from any slot.
        return Adoption(self._slots.borrow(lease), note, None, facts)


def _read_note(note: dict[str, Any]) -> LaunchNote:
    return LaunchNote(**{name: note[name] for name in LaunchNote._fields if name in note})


def _facts_before(recovered: Recovered) -> Facts:
    """The last that were told, without what an earlier unit's recording added."""
    for event in reversed(recovered.events):
        if event.kind == "described":
            return {key: value for key, value in event.facts.items() if key not in RECORDED_KEYS}
    return {}
