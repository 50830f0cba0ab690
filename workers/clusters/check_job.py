"""The tiny job of `--check`, submitted and followed as a unit's would be."""

import time
from collections.abc import Callable
from typing import NamedTuple

from workers.clusters.endings import why_unstarted
from workers.clusters.jobs.polling import Poller, read_reply
from workers.clusters.jobs.submitting import Submitter
from workers.clusters.login_node import Channel, call
from workers.clusters.schedulers.adapter import NoAnswer, Request
from workers.clusters.state import Board, Job, JobPlan, new_name
from workers.clusters.transports.session import last_words

PATIENCE_SECONDS = 600


class CheckJobFailed(Exception):
    pass


class JobThatRan(NamedTuple):
    id: str
    node: str


class CheckJob:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._board = Board()
        self._submitter = Submitter(channel.login_node, self._board)
        self._scheduler = self._submitter.scheduler

    def list_jobs(self) -> None:
        (answer,) = self._channel.ask(call("ask_scheduler", self._scheduler.query([], [], [])))
        try:
            self._scheduler.parse(read_reply(answer[2:]))
        except NoAnswer as error:
            raise CheckJobFailed(
                f"{self._scheduler.title} doesn't answer: {last_words(str(error))}."
            ) from None

    def run(self, tell: Callable[[str], None]) -> JobThatRan:
        submitter = self._submitter
        poller = Poller(self._channel, submitter)
        plan = JobPlan(name=new_name(), kind="pack")
        submitter.begin(time.monotonic())
        submitter.submit(
            plan, Request(name="", folder="", time=60, options=submitter.cluster.options), "check"
        )
        (job,) = self._board.jobs[plan.name]
        deadline = time.monotonic() + PATIENCE_SECONDS
        told = ""
        while True:
            poller.poll()
            submitter.begin(time.monotonic())
            if job.began:
                ((node,),) = self._channel.ask(call("cat", f"jobs/{plan.name}/node"))
                return JobThatRan(job.id, node)
            if job.is_over and submitter.start_failure(job) is not None:
                raise CheckJobFailed(_why(job))
            news = ", ".join(filter(None, (job.seen.state, job.seen.reason))) if job.seen else ""
            if job.is_queued and news != told:
                told = news
                tell(f"{job.id} is {news}; waiting (Ctrl-C cancels it)")
            if time.monotonic() > deadline:
                raise CheckJobFailed(
                    f'It has not started in ten minutes ({news}). Check "options", or try later.'
                )
            time.sleep(0.5)

    def cancel(self) -> str:
        ids = [job.id for job in self._board.live() if job.id and not job.began]
        return call("cancel", self._scheduler.cancel(ids)) if ids else ""


def _why(job: Job) -> str:
    if job.refused:
        return f'The scheduler refused it: {job.complaint}. Mend "options" (partition, queue, account).'
    if not job.id:
        return f"The scheduler did not take it: {job.complaint}."
    return why_unstarted(job).replace("Its allocation", "Job").replace("the unit", "simweb's script")
