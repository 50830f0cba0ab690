from django.contrib.auth.decorators import login_not_required, login_required
from django.urls import include, path, re_path, register_converter
from django.urls.converters import PathConverter
from django.views.decorators.csrf import csrf_exempt
from drf_spectacular.views import SpectacularJSONAPIView, SpectacularSwaggerSplitView

from runs.api import (
    arrays,
    bisections,
    compare,
    errors,
    files,
    fleet,
    open_files,
    operations,
    runs,
    secrets,
    units,
    worker,
)


class FileName(PathConverter):
    regex = r"[\s\S]+"  # line ends too


register_converter(FileName, "file")

_task = [
    path("points/", units.Points.as_view()),
    path("units/", units.Units.as_view()),
    path("units/<int:index>/", units.OneUnit.as_view()),
    path("units/<int:index>/log/", units.UnitLog.as_view(), name="api-log"),
    path("units/<int:index>/progress/", units.UnitProgress.as_view()),
    path("units/<int:index>/curves/", units.UnitCurves.as_view(), name="api-curves"),
    path("units/<int:index>/cancel/", units.CancelUnit.as_view()),
    path("units/<int:index>/replay/", units.Replay.as_view()),
    path("units/<int:index>/outputs/", units.Outputs.as_view()),
    path("units/<int:index>/outputs/<file:path>", units.Output.as_view()),
    path("units/<int:index>/arrays/", arrays.Arrays.as_view(), name="api-arrays"),
    path("outputs/", units.OutputArchive.as_view(), name="api-outputs"),
]

_host = [
    path("report/", worker.Reports.as_view()),
    path("register/", worker.Register.as_view()),
    path("leases/<slug:lease>/blobs/", worker.LeaseBlobs.as_view()),
    path("leases/<slug:lease>/secrets/", worker.LeaseSecrets.as_view()),
    path("blobs/missing/", worker.MissingBlobs.as_view()),
    path("blobs/<str:sha256>/", worker.BlobUpload.as_view()),
]

urlpatterns = [
    path("host/", include(_host)),
    path("runs/", runs.Runs.as_view()),
    path("runs/<int:run>/", runs.OneRun.as_view()),
    path("runs/<int:run>/wait/", runs.Wait.as_view()),
    path("runs/<int:run>/why/", runs.Why.as_view()),
    path("runs/<int:run>/rounds/", runs.Rounds.as_view(), name="api-rounds"),
    path("runs/<int:run>/workflow/", runs.Workflow.as_view()),
    path("runs/<int:run>/cancel/", runs.Cancel.as_view()),
    path("runs/<int:run>/retry/", runs.Retry.as_view()),
    path("runs/<int:run>/rerun/", runs.RunAgain.as_view()),
    path("runs/<int:run>/tasks/<str:task>/", include(_task)),
    path("validate/", runs.Validate.as_view()),
    path("estimate/", runs.Estimate.as_view()),
    path("blobs/", files.Blobs.as_view()),
    path("blobs/missing/", files.MissingBlobs.as_view()),
    path("blobs/archive/", files.BlobArchive.as_view()),
    path("blobs/<str:sha256>/", files.Blob.as_view()),
    path("snapshots/", files.Snapshots.as_view()),
    path("snapshots/<str:snapshot>/", files.OneSnapshot.as_view()),
    path("snapshots/<str:snapshot>/files/", files.SnapshotFiles.as_view()),
    path("open-files/<str:name>/", open_files.OneOpenFile.as_view()),
    path("me/", fleet.Me.as_view()),
    path("secrets/", secrets.Secrets.as_view()),
    path("secrets/<str:name>/", secrets.OneSecret.as_view()),
    path("hosts/", fleet.Hosts.as_view()),
    path("hosts/<str:name>/drain/", fleet.Drain.as_view()),
    path("hosts/<str:name>/resume/", fleet.Resume.as_view()),
    path("queue/", fleet.Queue.as_view()),
    path("licences/", fleet.Licences.as_view()),
    path("events/", fleet.Events.as_view()),
    path("compare/", compare.Compare.as_view(), name="api-compare"),
    path("compare/units/", compare.CompareUnits.as_view(), name="api-compare-units"),
    path("diff/", compare.Diff.as_view()),
    path("bisections/", bisections.Bisections.as_view()),
    path("bisections/<int:bisection>/", bisections.OneBisection.as_view()),
    path("bisections/<int:bisection>/cancel/", bisections.Cancel.as_view()),
    path("bisections/<int:bisection>/patch/", bisections.Patch.as_view(), name="api-bisection-patch"),
    path("bisections/<int:bisection>/rerun/", bisections.RunWithoutCause.as_view()),
    path("usage/", operations.UsageView.as_view()),
    path("cleanup/", operations.CleanupView.as_view()),
    path("schema/", SpectacularJSONAPIView.as_view(), name="schema"),
    path("docs/", login_required(SpectacularSwaggerSplitView.as_view()), name="api-docs"),
    re_path("", csrf_exempt(login_not_required(errors.no_such_route))),
]
