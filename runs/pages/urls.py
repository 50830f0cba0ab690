"""The pages' routes. Link to them by name, with `{% url %}` or `reverse`.

Reversing is slow enough to show in a long table, so rows use `{% row_url %}`, which remembers. Where a page
has hundreds of links, as a sweep's grid and a run's timeline do, reverse their common start and add the rest.
"""

from django.urls import URLPattern, path

from runs.pages import account, actions, fleet, result_entry, run, run_list, sign_in, sweep, unit
from runs.pages.bisection import views as bisection
from runs.pages.code import views as code
from runs.pages.comparison import sweeps as compared_sweeps
from runs.pages.comparison import views as comparison
from runs.pages.editor import drawing, opened, uploads
from runs.pages.editor import views as editor
from runs.pages.responses import View, explained

_RUN = "runs/<int:run>/"
_TASK = _RUN + "tasks/<str:task>/"
_UNIT = _TASK + "units/<int:index>/"


def _page(route: str, view: View, name: str) -> URLPattern:
    return path(route, explained(view), name=name)


urlpatterns = [
    _page("", run_list.runs, "runs"),
    _page("runs/export/", run_list.export, "runs-export"),
    _page("runs/act/", actions.on_runs, "runs-act"),
    _page("groups/", run_list.groups, "groups"),
    _page("groups/<path:name>/", run_list.group, "group"),
    _page(_RUN, run.overview, "run"),
    _page(_RUN + "rounds/", run.rounds, "run-rounds"),
    _page(_RUN + "code/", code.browse, "run-code"),
    _page(_RUN + "code/content/", code.content, "run-code-content"),
    _page(_RUN + "code/editable/", code.for_editing, "run-code-editable"),
    _page(_RUN + "code/patch/", code.edits_as_patch, "run-code-patch"),
    _page(_RUN + "provenance/", run.provenance, "run-provenance"),
    _page(_RUN + "workflow/", run.workflow, "run-workflow"),
    _page(_RUN + "events/", run.events, "run-events"),
    _page(_RUN + "annotate/", actions.annotate, "run-annotate"),
    _page(_RUN + "rerun/", actions.rerun, "run-rerun"),
    _page(_TASK, sweep.task, "task"),
    _page(_TASK + "points/", sweep.points, "task-points"),
    _page(_TASK + "export/", sweep.export, "task-export"),
    _page(_UNIT, unit.log, "unit"),
    _page(_UNIT + "cancel/", actions.cancel_unit, "unit-cancel"),
    _page(_UNIT + "log/search/", unit.search_log, "unit-log-search"),
    _page(_UNIT + "log/line/", unit.log_line, "unit-log-line"),
    _page(_UNIT + "log/files/", code.named_in_the_log, "unit-log-files"),
    _page(_UNIT + "result-entry/", result_entry.suggest, "unit-result-entry"),
    _page(_UNIT + "outputs/", unit.outputs, "unit-outputs"),
    _page(_UNIT + "files/", unit.files, "unit-files"),
    _page(_UNIT + "files/content/", unit.file_content, "unit-file-content"),
    _page(_UNIT + "progress/", unit.progress, "unit-progress"),
    _page(_UNIT + "progress/curves/", unit.curves, "unit-curves"),
    _page(_UNIT + "provenance/", unit.provenance, "unit-provenance"),
    _page("compare/", comparison.overview, "compare"),
    _page("compare/code/", comparison.code, "compare-code"),
    _page("compare/sweeps/", compared_sweeps.sweeps, "compare-sweeps"),
    _page("compare/outputs/", comparison.output_list, "compare-outputs"),
    _page("compare/unit/", comparison.unit, "compare-unit"),
    _page("bisections/start/", bisection.start, "bisection-start"),
    _page("bisections/estimate/", bisection.estimate, "bisection-estimate"),
    _page("bisections/<int:bisection>/", bisection.show, "bisection"),
    _page("bisections/<int:bisection>/cancel/", bisection.cancel, "bisection-cancel"),
    _page("bisections/<int:bisection>/run-without/", bisection.run_without_cause, "bisection-run-without"),
    _page("hosts/", fleet.host_list, "hosts"),
    _page("hosts/add/", fleet.add_host, "host-add"),
    _page("hosts/<int:host>/drain/", fleet.drain, "host-drain"),
    _page("hosts/<int:host>/remove/", fleet.remove, "host-remove"),
    _page("hosts/<int:host>/arrival/", fleet.arrival, "host-arrival"),
    _page("queue/", fleet.queue, "queue"),
    _page("events/", fleet.events, "events"),
    _page("new/", editor.new_run, "new-run"),
    _page("new/check/", editor.check, "new-run-check"),
    _page("new/edit/", drawing.edit, "new-run-edit"),
    _page("new/upload/<str:snapshot>/", uploads.survey, "new-run-upload"),
    _page("open/<str:name>/", editor.open_file, "open"),
    _page("open/<str:name>/state/", opened.state, "open-state"),
    _page("open/<str:name>/orders/", opened.order, "open-orders"),
    _page("open/<str:name>/difference/", opened.difference, "open-difference"),
    _page("account/", account.account, "account"),
    _page("sign-in/", sign_in.by_password, "sign-in"),
    _page("sign-in/<str:secret>/", sign_in.by_link, "sign-in-link"),
    _page("sign-out/", sign_in.sign_out, "sign-out"),
]
