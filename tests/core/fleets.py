"""Short ways to write hosts, demands and leases."""

import itertools
from dataclasses import fields

from runs.core.placement.types import Claimant, Demand, Held, HostView
from runs.core.spec import Requires, Resources, TaskSpec
from workers.protocol.capabilities import Capabilities, Gpu
from workers.protocol.orders import Grant, Work

GB = 10**9
NOW = 100_000.0
_numbers = itertools.count()


def _split(options, names):
    return {name: options.pop(name) for name in list(options) if name in names}


def gpu(name, gb, free=None):
    return Gpu(id=name, vram=gb * GB, free_vram=(gb if free is None else free) * GB)


def host(number=1, *leases, **options):
    view = _split(options, ("online", "draining", "trouble", "reserved_by"))
    return HostView(number, f"h{number}", Capabilities(**options), leases=leases, **view)


def demand(task=1, queued=1, *, priority=500, person=None, agent=None, run=None, quotas=(), **options):
    person = person or f"p{task}"
    claimant = Claimant(
        run or task, priority, agent or person, person, quotas, options.pop("person_served", None)
    )
    resources = Resources(**_split(options, Resources.model_fields))
    own = {"ready_at": NOW - 1} | _split(options, {field.name for field in fields(Demand)})
    work = Work(run=["true"], **_split(options, Work.model_fields.keys() - TaskSpec.model_fields.keys()))
    requires = Requires(**options.pop("requires", {}))
    spec = TaskSpec(id=f"t{task}", work=work, resources=resources, requires=requires, **options)
    return Demand(task, claimant, spec, resources, queued, **own)


def lease(of, age=30, name=None, gpus=(), **options):
    asked = of.resources
    grant = Grant(cpus=asked.cpus, memory=asked.memory or 0, gpus=gpus, vram=asked.vram or 0, time=asked.time)
    grant = grant.model_copy(update={"licences": asked.licences})
    options = {"started_at": NOW - age, "unit_seconds": of.unit_seconds} | options
    return Held(name or f"l{next(_numbers)}", of.task, of.claimant, of.spec, grant, NOW - age, **options)
