"""The fields that override a workflow's `params`.

An override is made against a default, and holds only while the workflow has that default. So whoever
mends the default runs the mended value. The override is then set aside, and can be taken up again.
"""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.conf import settings

from runs.core import yaml_tree
from runs.core.problems import Invalid
from runs.core.workflow.values import text_of

Form = Mapping[str, Any]


class Override(NamedTuple):
    text: str
    against: str  # the default that the workflow had


@dataclass
class Field:
    name: str
    default: str | None  # None once the workflow has no such parameter
    text: str
    set_aside: Override | None = None

    @property
    def is_overridden(self) -> bool:
        return self.default is not None and self.text != self.default

    @property
    def is_long(self) -> bool:
        """A field of one line would drop its line ends, and hide its outer spaces."""
        values = [self.text, self.default or "", self.set_aside.text if self.set_aside else ""]
        return any("\n" in value or value != value.strip() for value in values)

    @property
    def id(self) -> str:
        """Another default gives another id, so that the page replaces the field."""
        return hashlib.sha256(repr((self.name, self.default)).encode()).hexdigest()[:12]


def typed(form: Form, name: str) -> str:
    # A browser sends every line end as CRLF.
    return form.get(name, "").replace("\r\n", "\n")


def fields(form: Form) -> list[Field]:
    defaults = _defaults(form)
    made = _made_overrides(form, defaults)
    found = []
    for name, default in defaults.items():
        override = made.get(name)
        if override is None or override.text == default:
            found.append(Field(name, default, default))
        elif override.against == default:
            found.append(Field(name, default, override.text))
        else:
            found.append(Field(name, default, default, set_aside=override))
    # A name is gone for a moment while it is retyped.
    return found + [Field(name, None, "", made[name]) for name in made if name not in defaults]


def overrides(form: Form) -> dict[str, str]:
    return {field.name: field.text for field in fields(form) if field.is_overridden}


def _under(form: Form, prefix: str) -> dict[str, str]:
    return {key.removeprefix(prefix): typed(form, key) for key in form if key.startswith(prefix)}


def _made_overrides(form: Form, defaults: dict[str, str]) -> dict[str, Override]:
    made = {
        name: Override(text, typed(form, f"aside_against.{name}"))
        for name, text in _under(form, "aside.").items()
    }
    shown_with = defaults | _under(form, "default.")
    for name, text in _under(form, "param.").items():
        if name in shown_with and text != shown_with[name]:
            made[name] = Override(text, shown_with[name])
    return made


def _defaults(form: Form) -> dict[str, str]:
    """The workflow's `params`. While its YAML can't be read, the ones that the form had."""
    try:
        root, _ = yaml_tree.compose(typed(form, "workflow"), max_bytes=settings.MAX_WORKFLOW)
    except Invalid:
        return _under(form, "default.")
    node = root.value.get("params") if isinstance(root.value, dict) else None
    written = node.value if node and isinstance(node.value, dict) else {}
    defaults = {}
    for name, child in written.items():
        with suppress(ValueError):  # the check of the workflow says what is wrong with it
            defaults[name] = text_of(child)
    return defaults
