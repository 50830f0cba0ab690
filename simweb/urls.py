from django.contrib import admin
from django.urls import include, path

from runs.admin.base import admins_only
from runs.api.metrics import Metrics
from runs.operations.health import healthz

urlpatterns = [
    path("api/v1/", include("runs.api.urls")),
    path("healthz", healthz),
    # One way in, so that one throttle guards it. Whoever gets here signed in is not an admin.
    path("admin/login/", admins_only),
    path("admin/", admin.site.urls),
    path("metrics", Metrics.as_view()),
    path("", include("runs.pages.urls")),
]
