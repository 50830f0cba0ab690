"""What a request may say about a run, whether it comes through the API or from a page."""

import json
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field

from runs.core import aliases
from workers.protocol import structured

LONGEST_NOTE = 20_000


def require_storable(text: str) -> str:
    """PostgreSQL stores no NUL, and UTF-8 can't carry half a surrogate pair."""
    is_unicode = text.isascii() or text == text.encode(errors="replace").decode()
    if "\0" in text or not is_unicode:
        raise ValueError("must be valid Unicode, with no NUL character")
    return text


def _as_written(value: Any) -> Any:
    """Parameters are text. A JSON number keeps its spelling, which the API's reader leaves in `text`."""
    if isinstance(value, bool | int | float):
        return getattr(value, "text", None) or json.dumps(value)
    return value


def _as_parameter(value: Any) -> Any:
    return structured.as_json(value) if isinstance(value, list | dict) else _as_written(value)


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_unicode(value: Any) -> Any:
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def _without_credentials(remote: str | None) -> str | None:
    try:
        url = urlsplit(remote or "")
    except ValueError:
        return None
    if not url.netloc:
        return remote
    # In ssh://git@host the user is part of the address. In https://TOKEN@host it is a secret.
    if url.scheme != "ssh" or url.password is not None:
        url = url._replace(netloc=url.netloc.rpartition("@")[2])
    return url._replace(query="").geturl()


Text = Annotated[str, AfterValidator(require_storable)]
Label = Annotated[str, Field(max_length=200), AfterValidator(require_storable)]
# A name that isn't UTF-8 is recorded as nearly as it can be.
FileName = Annotated[Text, BeforeValidator(_as_unicode)]
Params = dict[Text, Annotated[Text, BeforeValidator(_as_parameter)]]
Priority = Annotated[int, Field(ge=-1_000_000, le=1_000_000)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class LeftOut(Body):
    path: Any
    reason: Literal["ignored", "simwebignore", "secret", "special", "sparse"]


class PythonProject(Body):
    path: FileName = ""
    name: Label = ""
    version: Label = ""


class EditedFrom(Body):
    """What was recorded of a source before its files were edited in the browser."""

    snapshot: str = Field(pattern=r"^[0-9a-f]{64}$")
    changed_files: list[Any] | None = None
    diff_sha256: Label | None = None
    version: Text | None = None


class Source(Body):
    model_config = ConfigDict(extra="ignore")

    name: str = Field(pattern=r"^[A-Za-z_][A-Za-z0-9_-]*$", max_length=100)
    snapshot: str = Field(pattern=r"^[0-9a-f]{64}$")
    commit: Label | None = None
    branch: Text | None = None
    remote: Annotated[Text | None, AfterValidator(_without_credentials)] = None
    changed_files: list[Any] | None = None
    diff_sha256: Label | None = None
    left_out: list[LeftOut] = []
    times: str | None = Field(None, pattern=r"^[0-9a-f]{64}$")
    folder: FileName | None = None
    version: Text | None = None
    submodules: dict[FileName, Label] = {}
    projects: list[PythonProject] = Field([], max_length=50)
    edited_from: EditedFrom | None = None


class Rerun(Body):
    workflow: Text | dict[str, Any] | None = None
    params: Params | None = None
    group: Label | None = None
    project: Label | None = None
    priority: Priority | None = None
    cache: bool = True
    seed: Annotated[Label, BeforeValidator(_as_written)] | None = None
    reuse: Annotated[int, Field(strict=True)] | Label | None = Field(
        None, description="Take the units that succeeded in this run: its number, or @NAME."
    )
    from_task: Annotated[list[Label] | None, BeforeValidator(_as_list)] = Field(
        None,
        validation_alias=AliasChoices("from_task", "from"),
        description="With reuse: these tasks, and all that follow them, run anew.",
    )
    once: bool = Field(False, description="With repeat: run one round, and make no other.")


class Submission(Rerun):
    workflow: Text | dict[str, Any]
    file: Label = "workflow.yaml"
    sources: list[Source] | None = Field(None, max_length=50)
    directory: Text | None = None
    reserve: Label | None = None
    dry_run: bool = False
    previous_round: Annotated[int, Field(strict=True, ge=0, le=2**62)] | None = Field(
        None, description="With repeat: start with the round after this run. Default: at the round of reuse."
    )
    aliases: dict[Label, int] = Field(
        {}, description="For from_run: the run that each @NAME stands for, whichever has that name now."
    )


class Changes(Body):
    """An edit of a run. What is left out stays as it is."""

    note: Text = Field("", max_length=LONGEST_NOTE)
    tags: list[Label] = Field([], max_length=100)
    starred: bool = False
    alias: Annotated[str, AfterValidator(aliases.checked)] | None = None
    group: Label | None = None
    priority: Priority | None = None
