"""Wherever a run's number stands, @NAME may."""

from runs.core import aliases
from runs.core.problems import Invalid
from runs.core.query_numbers import whole
from runs.core.wording import quoted, suggestion
from runs.errors import NotFound
from runs.models import Run


def run_number(text: str, setting: str = "run") -> int:
    """From its digits, or from @NAME. `setting` is where the text stood."""
    if aliases.is_reference(text):
        return _named_run(text)
    if (number := whole(text)) is None:
        raise Invalid(f"{setting}: {quoted(text)} is not a run's number, or @NAME")
    return number


def _named_run(reference: str) -> int:
    named = Run.objects.filter(alias__gt="").order_by()  # which is what the index covers
    if number := named.filter(alias=reference[1:]).values_list("id", flat=True).first():
        return number
    known = [f"@{alias}" for alias in named.values_list("alias", flat=True)]
    hint = suggestion(reference, known) or f"; name one with: simweb edit RUN --alias {reference[1:]}"
    raise NotFound(f"No run is named {reference}{hint}")
