"""Tells the server what becomes of units, through the spool."""

import time
from typing import Any

from workers.clusters.endings import Ending
from workers.clusters.files.download import Harvest
from workers.clusters.state import Job, Unit
from workers.link.spool import Spool
from workers.local.facts import fingerprint_of
from workers.protocol import reports

STAYS = ("failed", "timed_out", "out_of_memory")


class Reports:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool

    def job(self, unit: Unit, job: Job) -> None:
        if job.is_gone and job.id:
            words = ("gone", "")
        elif (
            unit.started
            and not job.is_over
            and (not job.seen or job.is_queued)
            and job.seen_at <= unit.claimed_at
        ):
            words = ("started", "")  # since the scheduler was last asked
        elif job.seen:
            words = (job.seen.state, job.seen.reason)
        elif job.id:
            words = ("submitted", "")
        else:
            words = ("refused" if job.refused else "not accepted yet", job.complaint)
        if job.answered and (job.id, *words) != unit.told:
            unit.told = (job.id, *words)
            self._spool.add(reports.Job(lease=unit.lease.id, id=job.id, state=words[0], reason=words[1]))

    def started(self, unit: Unit) -> None:
        if unit.started and not unit.announced:
            unit.announced = True
            self.described(unit)
            self._spool.add(reports.Started(lease=unit.lease.id, index=unit.order.index, at=unit.started))

    def described(self, unit: Unit) -> None:
        if facts := unit.facts:
            unit.facts = None
            whole = facts | {"cpu": unit.cpu_model} if unit.cpu_model else facts
            self._spool.add(
                reports.Described(lease=unit.lease.id, facts=whole, fingerprint=fingerprint_of(facts))
            )

    def reused(self, unit: Unit) -> None:
        self.described(unit)
        self._spool.add(reports.Reused(lease=unit.lease.id, index=unit.order.index))

    def ended(
        self, unit: Unit, ending: Ending, warnings: list[str], files: Harvest | None, folder: str
    ) -> None:
        lease, index, exit = unit.lease.id, unit.order.index, unit.exit
        if ending.outcome is None:
            self._spool.add(reports.Released(lease=lease, indexes=[index]))
            return
        fields: dict[str, Any] = {"outcome": ending.outcome, "message": ending.message, "warnings": warnings}
        if files:
            _add_files(fields, files, folder)
        if exit:
            fields |= {
                "exit_code": exit.code,
                "cpu_seconds": exit.cpu_seconds,
                "peak_memory": exit.peak_memory,
            }
        ended = exit.ended if exit else time.time()
        fields |= {
            "started_at": unit.started or ended,
            "ended_at": ended,
            "log_size": unit.copied.get("log", 0),
        }
        fields["message"] = fields["message"].encode(errors="replace").decode()
        self.described(unit)
        self._spool.add(reports.Finished(lease=lease, index=index, **fields))


def _add_files(fields: dict[str, Any], files: Harvest, folder: str) -> None:
    outputs, checkpoint = files.outputs, files.checkpoint
    fields["outputs"] = outputs.entries
    fields["warnings"] += outputs.warnings
    fields["folder"] = folder if files.stays else ""
    if fields["outcome"] == "succeeded":
        if outputs.failure:
            fields |= {"outcome": "failed", "message": outputs.failure}
        return
    fields["warnings"] += [outputs.failure] * bool(outputs.failure)
    if checkpoint.failure:
        fields["warnings"].append(f"The checkpoint was not saved. {checkpoint.failure}")
    elif checkpoint.entries != files.saved and (checkpoint.entries or files.saved):
        fields["checkpoint"] = checkpoint.entries
