from django.urls import URLPattern, path

from runs.comparison import pages as views
from runs.comparison.api import Compare, CompareUnits, Diff
from runs.pages.responses import explained

api: list[URLPattern] = [
    path("compare/", Compare.as_view()),
    path("compare/units/", CompareUnits.as_view()),
    path("diff/", Diff.as_view()),
]
pages: list[URLPattern] = [
    path("compare/", explained(views.overview)),
    path("compare/code/", explained(views.code)),
    path("compare/sweeps/", explained(views.sweeps)),
    path("compare/outputs/", explained(views.output_list)),
    path("compare/unit/", explained(views.unit)),
]
