"""The graph beside the YAML: a card for each task as it is written, and the form of the selected one."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings
from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_POST
from pydantic import TypeAdapter, ValidationError

from runs.core.editing import fields, links, typed
from runs.core.editing.document import Document
from runs.core.editing.edits import Edit
from runs.core.editing.links import Link
from runs.core.editing.places import Entry, Place
from runs.core.problems import Invalid, Problem
from runs.core.query_numbers import whole
from runs.pages.editor import canvas, params
from runs.pages.editor.params import Form
from runs.scheduling import situation
from workers.protocol.capabilities import TaskType

MOST_CARDS = 200
_ICONS = {"run": "terminal", "shell": "file", "call": "function", "type": "plugin", "from_run": "retry"}


@dataclass
class Port:
    name: str
    link: Link | None = None  # None for an input that a plugin's type still needs
    is_broken: bool = False  # it names no task

    @property
    def source(self) -> str:
        return self.link.source if self.link and self.link.kind != "previous" else ""

    @property
    def is_input(self) -> bool:
        return not self.link or self.link.kind == "inputs"

    @property
    def as_json(self) -> str:
        return json.dumps(self.link)


@dataclass
class Card:
    key: str
    place: Place
    lines: range
    ports: list[Port]
    icon: str = "terminal"
    command: str = ""
    outputs: Sequence[str] = ()  # the folders that its plugin's type writes
    problems: list[Problem] = field(default_factory=list)
    estimate: dict[str, Any] | None = None
    corner: tuple[int, int] = (0, 0)

    @property
    def title(self) -> str:
        return links.text(self.place.value.get("id")) or "(no id)"

    @property
    def is_swept(self) -> bool:
        return bool(links.mapping(self.place.value.get("sweep")))


@require_POST
def edit(request: HttpRequest) -> JsonResponse:
    """The text after one edit. Nothing is stored."""
    try:
        wanted: Edit = TypeAdapter(Edit).validate_json(request.POST.get("edit", ""))
    except ValidationError:
        return JsonResponse(
            {"refusal": "This is no edit that the server knows. Reload the page."}, status=400
        )
    try:
        edited = wanted.apply(_document(request.POST))
    except Invalid as error:
        return JsonResponse({"refusal": str(error)})
    return JsonResponse({"text": edited.document.text, "task": edited.task})


def drawn(form: Form, problems: Sequence[Problem], estimate: dict[str, Any] | None) -> dict[str, Any]:
    """`problems` are those that have a line of the workflow's file."""
    types = {
        name: kind for host in situation.host_views() for name, kind in host.capabilities.task_types.items()
    }
    context: dict[str, Any] = {"task_types": dict(sorted(types.items()))}
    try:
        document = _document(form)
    except Invalid:
        return context | {"undrawn": "The graph will follow once the YAML can be read."}
    if len(links.tasks(links.mapping(document.root.value))) > MOST_CARDS:
        return context | {"undrawn": f"A workflow of over {MOST_CARDS} tasks is edited as YAML alone."}
    cards = _cards(document, types)
    laid_out = _laid_out(cards)
    estimates = {task["id"]: task for task in estimate["tasks"]} if estimate else {}
    for card in cards:
        card.corner = laid_out.corners[card.key]
        card.problems = [problem for problem in problems if problem.line in card.lines]
        # A parallel type's units are those of its middle part.
        is_typed = "type" in card.place.value
        card.estimate = (is_typed and estimates.get(f"{card.key}-compute")) or estimates.get(card.key)
    selected = _selected(form, cards)
    if selected:
        sections = fields.task_form(document, selected.place, types)
        others = fields.attach(sections, selected.problems, selected.lines[0])
    else:
        sections = fields.workflow_form(document)
        fields.attach(sections, problems)
        others = []
    context |= {"cards": cards, "canvas": laid_out, "selected": selected}
    return context | {"sections": sections, "task_problems": others}


def _laid_out(cards: list[Card]) -> canvas.Canvas:
    """A card's outputs have the rows under its ports."""
    rows = {card.key: [port.source for port in card.ports] + [""] * len(card.outputs) for card in cards}
    outlets = {
        f"{card.key}.{folder}": row
        for card in cards
        for row, folder in enumerate(card.outputs, len(card.ports))
    }
    starts = {}
    for card in cards:
        inputs = links.mapping(card.place.value.get("inputs"))
        for row, port in enumerate(card.ports):
            if port.is_input and (read := links.text(inputs.get(port.name))) in outlets:
                starts[card.key, row] = outlets[read]
    return canvas.lay_out(rows, starts)


def _document(form: Form) -> Document:
    return Document(params.typed(form, "workflow"), settings.MAX_WORKFLOW)


def _selected(form: Form, cards: list[Card]) -> Card | None:
    """While the user is in the YAML, the task at the cursor."""
    if line := whole(form.get("cursor")):
        return next((card for card in cards if line in card.lines), None)
    if "selected" not in form:
        return next(iter(cards), None)
    return next((card for card in cards if card.key == form["selected"]), None)


def _cards(document: Document, types: Mapping[str, TaskType]) -> list[Card]:
    waits = links.links(links.mapping(document.root.value))
    cards = []
    for key, entry in zip(waits, _task_entries(document), strict=False):
        task = entry.item.value
        lines = range(document.line_of(entry.start), document.line_of(entry.item.end) + 1)
        ports = [Port(link.name or link.kind, link, link.source not in waits) for link in waits[key]]
        card = Card(key, entry.item, lines, ports)
        if kind := types.get(links.text(task.get("type"))):
            card.outputs = kind.outputs
            card.ports += [
                Port(name) for name in kind.inputs if name not in links.mapping(task.get("inputs"))
            ]
        if work := next((name for name in _ICONS if name in task), None):
            card.icon = _ICONS[work]
            card.command = typed.shown(task[work], "text").strip().partition("\n")[0][:80]
        cards.append(card)
    return cards


def _task_entries(document: Document) -> list[Entry]:
    """Tasks that come through an alias all stand on its line."""
    written = document.root.entry("tasks")
    if written and written.item.style != "alias":
        return [entry for entry in written.item.entries if isinstance(entry.item.value, dict)]
    start = written.start if written else 0
    tasks = links.tasks(links.mapping(document.root.value))
    return [Entry(start, None, Place(task, start, start, "alias")) for task in tasks.values()]
