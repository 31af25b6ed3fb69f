"""What a request asks for, in no protocol's words, and the checks that both protocols share."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError
from pydantic.alias_generators import to_camel
from pydantic_ai.messages import BinaryContent
from starlette.exceptions import HTTPException
from starlette.requests import Request

from ..errors import InputError
from ..state.deferred import Resolution
from ..state.encoding import MAX_TEXT, checked_json, clean_text, digest, pack
from ..state.entry import Entry
from ..state.message import Attachment
from ..turn.prompt import MAX_ATTACHED, uploaded, with_attachments
from .exchanges import ONLY_FILES, name_in

M = TypeVar("M", bound=BaseModel)

#: In one request.
MOST_FILES, MOST_ANSWERS, MOST_VALUES = 20, 100, 1_000_000
_LONGEST_NAME = 255
_MEDIA_TYPE = re.compile(r"[a-z0-9.+-]{1,60}/[a-z0-9.+-]{1,120}")

Id = Annotated[str, StringConstraints(min_length=1, max_length=500, pattern=r"^[^\x00-\x1f]+$")]


class Shape(BaseModel):
    """Of the little that is read of a body. The rest may be anything."""

    model_config = ConfigDict(alias_generator=to_camel, strict=True)


@dataclass(frozen=True)
class Upload:
    """A file as the client gives it: a ``data:`` URL, or a link."""

    url: str
    media_type: str | None
    name: str | None

    def content(self, kept: Mapping[str, Attachment]) -> BinaryContent:
        """Only ever from bytes: given a string, `with_attachments` would read a path or a URL."""
        if (old := kept.get(self.url)) and old.data:
            return uploaded(old.data, old.name, old.media_type)
        head, _, encoded = self.url.partition(",")
        if not (head[:5].lower() == "data:" and head.lower().endswith(";base64")):
            raise invalid("A file must come with its data, in base64. Links are not followed.")
        kind = (self.media_type or head[5:]).partition(";")[0].strip().lower()
        name = clean_text(self.name or "").replace("\\", "/").rpartition("/")[2]
        if len(name) > _LONGEST_NAME:
            raise invalid(f"A file's name can have up to {_LONGEST_NAME} characters.")
        try:
            content = base64.b64decode(encoded, validate=True)
        except ValueError:
            raise invalid("A file's data is not base64.") from None
        if len(content) > MAX_ATTACHED:
            raise too_large("A file", MAX_ATTACHED, "bytes")
        try:
            return uploaded(content, name or None, kind if _MEDIA_TYPE.fullmatch(kind) else None)
        except InputError:
            raise invalid("A file is empty, of no known type, or text that is not UTF-8.") from None


@dataclass(frozen=True)
class Said:
    """The client's last message, if that is a user's."""

    id: str
    text: str
    files: Sequence[Upload]
    #: "guess" is for AG-UI, where only the stored message tells the three apart.
    action: Literal["send", "edit", "regenerate", "guess"]
    #: Whether the client has it from us, so that if we lack it, it has been removed.
    was_stored: bool = False
    run: str | None = None

    @property
    def name(self) -> str:
        """Of its exchange. It is no key that the app could have chosen."""
        return name_in(self.id) or digest("chat_app", self.id)

    def entry(self, actor: Any, kept: Mapping[str, Attachment]) -> Entry:
        """``kept`` has the files of the prompt that this edits, by their links."""
        if not (self.text.strip() or self.files):
            raise invalid("The message is empty.")
        files = [file.content(kept) for file in self.files]
        if len(self.text) > MAX_TEXT:
            raise too_large("The message", MAX_TEXT, "characters")
        if sum(len(file.data) for file in files) > MAX_ATTACHED:
            raise too_large("The message", MAX_ATTACHED, "bytes of files")
        text = clean_text(self.text) if self.text.strip() else ONLY_FILES
        entry = with_attachments(text, files) if files else Entry("user", text)
        run = {"ui_run": self.run} if self.run else {}
        return entry.marked(ui_id=pack(self.id), **run).asked_by(actor)


def was_stored(metadata: Any) -> bool:
    return isinstance(metadata, dict) and "createdAt" in metadata


@dataclass(frozen=True)
class Verdict:
    approval_id: str
    #: None if the client has only dismissed the question.
    approved: bool | None
    reason: str | None = None
    args: dict[str, Any] | None = None


@dataclass(frozen=True)
class Result:
    call_id: str
    resolution: Resolution


@dataclass(frozen=True)
class Ask:
    chat_id: str
    said: Said | None = None
    verdicts: list[Verdict] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    #: The name of the exchange that the answers are in, if the client says.
    within: str | None = None
    #: Whether to regenerate the reply to a late outcome, which has no prompt to name it by.
    regenerates: bool = False
    #: Whether a request with nothing new in it is one to rejoin.
    may_rejoin: bool = False
    #: AG-UI's id for this request.
    run_id: str | None = None


def invalid(why: str) -> HTTPException:
    return HTTPException(422, why)


def too_large(what: str, most: int, unit: str) -> HTTPException:
    return HTTPException(413, f"{what} is too large: the limit is {most:,} {unit}.")


def is_json(request: Request) -> bool:
    kind = request.headers.get("content-type", "").partition(";")[0]
    return kind.strip().lower() == "application/json"


def refuse_forms(request: Request) -> None:
    """Another site can post a form with the user's cookies, but JSON only if CORS lets it."""
    origin, site = request.headers.get("origin"), request.headers.get("sec-fetch-site")
    is_own = site == "same-origin" or is_json(request)
    if origin and not (is_own or origin.partition("://")[2] == request.headers.get("host")):
        raise HTTPException(415, "Send the request as application/json.")


async def body_of(request: Request, most: int) -> bytearray:
    if not is_json(request):
        raise HTTPException(415, "Send the request as application/json.")
    stated, body = request.headers.get("content-length", "").lstrip("0"), bytearray()
    if stated.isascii() and stated.isdigit() and int(stated[:20]) > most:
        raise too_large("The request", most, "bytes")
    async for chunk in request.stream():
        if len(body) + len(chunk) > most:
            raise too_large("The request", most, "bytes")
        body += chunk
    return body


def loaded(body: bytes | bytearray) -> Any:
    # The parser cannot be interrupted, and no other request is served while it runs.
    if sum(map(body.count, b",[{")) > MOST_VALUES:
        raise too_large("The request", MOST_VALUES, "values")
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise HTTPException(400, "The request is not JSON, or is nested too deeply.") from None


def shaped(shape: type[M], data: Any, where: str = "") -> M:
    try:
        return shape.model_validate(data)
    except ValidationError as error:
        [problem, *_] = error.errors(include_url=False, include_input=False)
        place = ".".join(filter(None, [where, *map(str, problem["loc"])]))[:100] or "its body"
        what = "missing" if problem["type"] == "missing" else "not valid"
        raise invalid(f"The request cannot be read: {clean_text(place)} is {what}.") from None


def few(items: list[Any], most: int, what: str) -> list[Any]:
    if len(items) > most:
        raise invalid(f"A request can have up to {most} {what}.")
    return items


def data(value: Any, what: str) -> Any:
    try:
        return checked_json(value, what)
    except InputError:
        raise invalid(f"{what} is too large, too deeply nested, or not JSON.") from None


def reason(text: str | None) -> str | None:
    """Of a denial. It has the limit that ``deny()`` has."""
    if text and len(text) > MAX_TEXT:
        raise too_large("The reason", MAX_TEXT, "characters")
    return clean_text(text or "").strip() or None


def result(call_id: str, value: Any, error: str | None) -> Result:
    if error is None:
        return Result(call_id, Resolution(data(value, "A tool's result")))
    return Result(call_id, Resolution(None, data(error, "A tool's error").strip() or "It failed."))
