from django.urls import URLPattern, path

from runs.pages import account, actions, fleet, new_run, run, run_list, sign_in, sweep, unit
from runs.pages.comparison import views as comparison
from runs.pages.responses import View, explained

_RUN = "runs/<int:run>/"
_TASK = _RUN + "tasks/<str:task>/"
_UNIT = _TASK + "units/<int:index>/"
_VIEWS: dict[str, View] = {
    "": run_list.runs,
    "runs/export/": run_list.export,
    "runs/act/": actions.on_runs,
    "groups/": run_list.groups,
    "groups/<path:name>/": run_list.group,
    _RUN: run.overview,
    _RUN + "provenance/": run.provenance,
    _RUN + "workflow/": run.workflow,
    _RUN + "events/": run.events,
    _RUN + "annotate/": actions.annotate,
    _RUN + "rerun/": actions.rerun,
    _TASK: sweep.task,
    _TASK + "points/": sweep.points,
    _TASK + "export/": sweep.export,
    _UNIT: unit.log,
    _UNIT + "log/search/": unit.search_log,
    _UNIT + "log/line/": unit.log_line,
    _UNIT + "outputs/": unit.outputs,
    _UNIT + "files/": unit.files,
    _UNIT + "progress/": unit.progress,
    _UNIT + "progress/curves/": unit.curves,
    _UNIT + "provenance/": unit.provenance,
    "compare/": comparison.overview,
    "compare/code/": comparison.code,
    "compare/sweeps/": comparison.sweeps,
    "compare/outputs/": comparison.output_list,
    "compare/unit/": comparison.unit,
    "hosts/": fleet.host_list,
    "hosts/add/": fleet.add_host,
    "hosts/<int:host>/drain/": fleet.drain,
    "hosts/<int:host>/arrival/": fleet.arrival,
    "queue/": fleet.queue,
    "events/": fleet.events,
    "new/": new_run.new_run,
    "new/check/": new_run.check,
    "account/": account.account,
    "sign-in/": sign_in.by_password,
    "sign-in/<str:secret>/": sign_in.by_link,
    "sign-out/": sign_in.sign_out,
}

urlpatterns: list[URLPattern] = [path(route, explained(view)) for route, view in _VIEWS.items()]
