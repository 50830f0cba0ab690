from django.urls import URLPattern, path

from runs.operations.api import CleanupView, UsageView
from runs.operations.metrics import Metrics

api: list[URLPattern] = [path("usage/", UsageView.as_view()), path("cleanup/", CleanupView.as_view())]
pages: list[URLPattern] = [path("metrics", Metrics.as_view())]
