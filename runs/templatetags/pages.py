"""The components that every page shares."""

import json
from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from django import template
from django.template import Context
from django.templatetags.static import static
from django.urls import get_script_prefix, reverse
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from runs.core import wording
from workers.protocol.quantities import format_size, format_time

register = template.Library()

MISSING = SafeString('<span class="muted" title="No value">–</span>')
SHOWN_CHARACTERS = 200
_STATE_ICONS = {
    **dict.fromkeys(["timed_out", "out_of_memory", "lost", "offline"], "failed"),
    **dict.fromkeys(["online", "active"], "succeeded"),
    **dict.fromkeys(["preempted", "draining", "stopped"], "paused"),
    **dict.fromkeys(["revoked", "expired"], "cancelled"),
    "new": "waiting",
}


@register.simple_tag
def icon(name: str) -> SafeString:
    return format_html(
        '<svg class="icon {1}" aria-hidden="true"><use href="{0}#{1}"/></svg>', static("icons.svg"), name
    )


@register.simple_tag
def state(name: str, style: str = "") -> SafeString:
    """An icon and a word. The style "pill" adds a background; "icon" leaves the word to screen readers."""
    word = name.replace("_", " ").capitalize()
    label = format_html('<span class="unseen">{}</span>', word) if style == "icon" else word
    return format_html(
        '<span class="state{}" data-state="{}" title="{}">{}{}</span>',
        *(" pill" if style == "pill" else "", name, word, icon(_STATE_ICONS.get(name, name)), label),
    )


@register.simple_tag
def meter(counts: Mapping[str, int]) -> SafeString:
    """A bar of units by state."""
    total = sum(counts.values())
    parts = [(name, f"{100 * counts[name] / total:.2f}") for name in wording.STATE_ORDER if counts.get(name)]
    spans = format_html_join("", '<span data-state="{}" style="width:{}%"></span>', parts)
    return format_html(
        '<span class="meter" role="img" aria-label="{0}" title="{0}">{1}</span>', wording.tally(counts), spans
    )


register.filter("tally", wording.tally)


@register.simple_tag
def command(text: str) -> SafeString:
    return format_html(
        '<div class="command"><code>{0}</code><button type="button" class="button quiet compact" '
        'data-copy="{0}" aria-label="Copy" title="Copy">{1}</button></div>',
        *(text, icon("copy")),
    )


@register.filter
def value(given: Any) -> SafeString:
    """A parameter or a result. A float shows six significant digits, and all of them on hover."""
    exact = given if isinstance(given, str) and given else json.dumps(given, ensure_ascii=False)
    shown = f"{given:.6g}" if isinstance(given, float) and given - given == 0 else exact
    if len(shown) > SHOWN_CHARACTERS:
        shown = shown[:SHOWN_CHARACTERS] + "…"
    return format_html('<span class="value" title="{}">{}</span>', exact[: 10 * SHOWN_CHARACTERS], shown)


@register.filter
def amount(difference: float) -> str:
    return "∞" if difference == float("inf") else f"{difference:.3g}"


@register.filter
def value_of(values: Mapping[str, Any], key: str) -> SafeString:
    return value(values[key]) if key in values else MISSING


@register.filter
def pairs(mapping: Mapping[str, Any] | None) -> list[tuple[str, Any]]:
    """`.items` in a template would find a user's key named "items" first."""
    return list((mapping or {}).items())


@register.filter
def assignments(params: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={text}" for name, text in params.items())


@register.simple_tag
def row_url(route: str, *arguments: int | str) -> str:
    """`{% url %}` for the rows of a table. Live pages redraw the same rows, so each is reversed once."""
    return _reversed(get_script_prefix(), route, arguments)


@lru_cache(maxsize=4096)
def _reversed(script_prefix: str, route: str, arguments: tuple[int | str, ...]) -> str:
    return reverse(route, args=arguments)  # which starts with the script prefix


@register.filter
def group_path(name: str) -> str:
    """A name that no path can carry leads to the list of runs, narrowed to it."""
    spelled = quote(name, safe="")
    if name in (".", "..") or "\n" in name:
        return f"{reverse('runs')}?group={spelled}"
    return f"{reverse('groups')}{spelled}/"  # reversing "group" would leave the name's slashes unquoted


@register.filter
def size(count: float | None) -> str:
    return format_size(count) if isinstance(count, int | float) else MISSING


@register.filter
def duration(seconds: float | None) -> str:
    return format_time(max(seconds, 0)) if isinstance(seconds, int | float) else MISSING


@register.filter
def counted(count: float, noun: str) -> str:
    return wording.counted(count, noun)


@register.filter
def seats(licences: dict[str, int]) -> str:
    return ", ".join(f"{wording.counted(count, 'seat')} of {pool}" for pool, count in licences.items())


@register.filter
def ago(moment: datetime | None) -> SafeString:
    if not moment:
        return MISSING
    age = timezone.now() - moment
    if age < timedelta(minutes=1):
        text = "just now"
    elif age < timedelta(days=7):
        text = " ".join(format_time(age.total_seconds()).split()[:2]) + " ago"
    else:
        text = f"{moment.day} {moment:%b %Y}"
    return format_html('<time datetime="{}">{}</time>', moment.isoformat(), text)


@register.filter
def clock(moment: datetime | None) -> SafeString:
    if not moment:
        return MISSING
    return format_html(
        '<time data-clock datetime="{}">{}</time>', moment.isoformat(), f"{moment:%Y-%m-%d %H:%M:%S} UTC"
    )


@register.filter
def elapsed(timed: Any) -> str:
    """From `started_at` to `ended_at`, or ticking on until there is one."""
    if not timed.started_at:
        return MISSING
    text = duration(((timed.ended_at or timezone.now()) - timed.started_at).total_seconds())
    if timed.ended_at:
        return text
    return format_html('<time data-since datetime="{}">{}</time>', timed.started_at.isoformat(), text)


@register.simple_tag(takes_context=True)
def section_link(context: Context, route: str, label: str, *families: str) -> SafeString:
    """A link of the main menu. It is marked on its own page, and on routes named `FAMILY` or `FAMILY-*`."""
    match = context["request"].resolver_match
    here = match.url_name if match and match.url_name else ""
    if here == route or here.partition("-")[0] in families:
        return format_html('<a href="{}" aria-current="page">{}</a>', reverse(route), label)
    return format_html('<a href="{}">{}</a>', reverse(route), label)


@register.simple_tag(takes_context=True)
def sort_header(context: Context, key: str, label: str, css: str = "") -> SafeString:
    """A column's heading, which sorts by it: ascending first, then descending."""
    query = context["request"].GET.copy()
    order = {key: "ascending", f"-{key}": "descending"}.get(query.get("sort"))
    query["sort"] = f"-{key}" if order == "ascending" else key
    query.pop("page", None)
    return format_html(
        '<th scope="col" class="{}"{}><a href="?{}">{}{}</a></th>',
        css,
        format_html(' aria-sort="{}"', order) if order else "",
        query.urlencode(),
        label,
        icon("up" if order == "ascending" else "down") if order else "",
    )


@register.filter(name="json")
def as_json(given: Any) -> str:
    """For an attribute, where raw carriage returns and NULs wouldn't survive."""
    return json.dumps(given)
