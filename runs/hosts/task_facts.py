"""What answering a report needs to know of tasks, read without the write lock."""

from runs.core.spec import TaskSpec
from runs.core.states import ACTIVE
from runs.models import Task, prepared
from runs.models.task import read_spec

_paths = prepared.Prepared(
    lambda: (
        Task.objects.filter(state__in=ACTIVE, paths__isnull=False).order_by().values_list("paths").distinct()
    )
)
_spec = prepared.Prepared(lambda task: Task.objects.filter(id=task).order_by().values_list("spec_json"), int)


def spec_of(task_id: int) -> TaskSpec:
    return read_spec(_spec(task_id)[0][0])


def wanted_paths() -> list[str]:
    return sorted({path for (paths,) in _paths() for path in paths})
