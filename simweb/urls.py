from django.contrib import admin
from django.urls import include, path

from runs.comparison import urls as comparison
from runs.health import healthz
from runs.operations import urls as operations

admin.autodiscover()

urlpatterns = [
    path("api/v1/", include("runs.api.urls")),
    path("healthz", healthz),
    path("admin/", admin.site.urls),
    *comparison.pages,
    *operations.pages,
    path("", include("runs.pages.urls")),
]
