"""Narrows the list of runs, for the API and the pages alike."""

import json
import re

import django_filters as filters
from django.db.models import Q, QuerySet

from runs.core.problems import Invalid
from runs.core.states import RUN_STATES
from runs.core.wording import suggestion
from runs.core.workflow.values import respelled
from runs.models import Identity, Run, Task, Unit
from runs.queries import patterns

LONGEST_WORD = 1000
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
        method="matching",
        help_text="Words, each in the id, name, alias, group, note, tags, people, parameters or sweeps.",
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
            if len(word) > LONGEST_WORD:
                raise Invalid(f"A word of a search can have at most {LONGEST_WORD} characters.")
            runs = runs.filter(_mentioning(word) | _setting(word))
        return runs


def holding(field: str, word: str, *, is_json: bool = False) -> Q:
    if not word.isascii():
        return Q(**{f"{field}__regex": patterns.any_case(word)})
    return Q(**{f"{field}__icontains": json.dumps(word)[1:-1] if is_json else word})


def _mentioning(word: str) -> Q:
    found = holding("name", word) | holding("group", word) | holding("note", word)
    found |= holding("tags", word, is_json=True) | holding("params", word, is_json=True)
    found |= Q(alias__gt="") & holding("alias", word.removeprefix("@"))
    people = Identity.objects.filter(holding("name", word)).values("id")
    found |= Q(owner__in=people) | Q(agent__in=people)
    if (number := word.removeprefix("#")).isdecimal() and len(number) < 18:
        found |= Q(id=int(number))
    # The plain test comes first, since it spares most rows the regular expression.
    sweeps = Task.objects.filter(holding("spec_json", word, is_json=True))
    return found | Q(id__in=sweeps.filter(spec_json__regex=patterns.swept_word(word)).values("run"))


def _setting(word: str) -> Q:
    """`dt=0.01`, as a parameter or a swept value, however the number is written."""
    name, is_assignment, text = word.partition("=")
    if not is_assignment:
        return Q()
    spellings = {text, respelled(text)}
    key = f"{json.dumps(name)}:"
    assignment = patterns.assignment(name, spellings)
    found = Q(params__contains=key) & Q(params__regex=assignment)
    listed = Task.objects.filter(spec_json__contains=f'{name}":[')
    found |= Q(
        id__in=listed.filter(spec_json__regex=patterns.swept_assignment(name, spellings)).values("run")
    )
    # These sweeps' values are only in their units.
    unlisted = Q(spec_json__contains='"table":{') | Q(spec_json__contains='"from_task":{')
    unlisted |= Q(spec_json__contains='"sample":{')
    units = Unit.objects.filter(task__in=Task.objects.filter(unlisted), point__contains=key)
    return found | Q(id__in=units.filter(point__regex=assignment).values("task__run"))


def runs_matching(query: object) -> QuerySet[Run]:
    """From a query string's values. Newest first."""
    chosen = RunFilter(query, Run.objects.select_related("owner", "agent", "project").defer("text"))
    if not chosen.is_valid():
        raise Invalid("; ".join(f"{name}: {' '.join(errors)}" for name, errors in chosen.errors.items()))
    if chosen.form.cleaned_data["bisection"] is None:
        return chosen.qs.filter(bisection=None)
    return chosen.qs
