"""Narrows the list of runs, for the API and the pages alike."""

import json
import re

import django_filters as filters
from django.db.models import Q, QuerySet

from runs.core.problems import Invalid
from runs.core.states import RUN_STATES
from runs.core.wording import suggestion
from runs.core.workflow.values import respelled
from runs.models import Run

# A list or a map after `name=` may hold spaces.
_WORD = re.compile(r"\w+=[\[{].*?[\]}](?!\S)|\S+")


class RunFilter(filters.FilterSet):
    state = filters.CharFilter(method="in_states", help_text="One state, or several with commas.")
    group = filters.CharFilter(strip=False)
    project = filters.CharFilter("project__name")
    owner = filters.CharFilter("owner__name")
    agent = filters.CharFilter("agent__name")
    tag = filters.CharFilter(method="tagged")
    starred = filters.BooleanFilter(widget=filters.widgets.BooleanWidget)
    bisection = filters.NumberFilter(
        min_value=0, max_value=2**62, help_text="Its trials, which are otherwise left out."
    )
    search = filters.CharFilter(
        method="matching", help_text="Words, each in the id, name, alias, group, note, tags or parameters."
    )

    def in_states(self, runs: QuerySet[Run], _: str, value: str) -> QuerySet[Run]:
        for state in (states := value.split(",")):
            if state not in RUN_STATES:
                raise Invalid(f'"{state}" is not a state of a run{suggestion(state, RUN_STATES)}')
        return runs.filter(state__in=states)

    def tagged(self, runs: QuerySet[Run], _: str, value: str) -> QuerySet[Run]:
        return runs.filter(tags__contains=json.dumps(value))

    def matching(self, runs: QuerySet[Run], _: str, value: str) -> QuerySet[Run]:
        for word in _WORD.findall(value)[:10]:
            found = Q(name__icontains=word) | Q(group__icontains=word) | Q(note__icontains=word)
            name, is_param, text = word.partition("=")
            for spelling in {text, respelled(text)} if is_param else ():
                found |= Q(params__contains=f"{json.dumps(name)}:{json.dumps(spelling)}")
            found |= Q(tags__icontains=json.dumps(word)[1:-1]) | Q(params__icontains=json.dumps(word)[1:-1])
            if (number := word.removeprefix("#")).isdecimal() and len(number) < 18:
                found |= Q(id=int(number))
            found |= Q(alias__gt="", alias__icontains=word.removeprefix("@"))
            runs = runs.filter(found)
        return runs


def runs_matching(query: object) -> QuerySet[Run]:
    """From a query string's values. Newest first."""
    chosen = RunFilter(query, Run.objects.select_related("owner", "agent", "project").defer("text"))
    if not chosen.is_valid():
        raise Invalid("; ".join(f"{name}: {' '.join(errors)}" for name, errors in chosen.errors.items()))
    if chosen.form.cleaned_data["bisection"] is None:
        return chosen.qs.filter(bisection=None)
    return chosen.qs
