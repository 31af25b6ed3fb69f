"""Whose fault a failed model request is, as far as its error says."""

from __future__ import annotations

import re
from enum import Enum

from pydantic_ai import exceptions
from pydantic_ai.models.fallback import ResponseRejected


class Fault(Enum):
    """When the models behind a ``FallbackModel`` disagree, the first of these counts."""

    #: More tokens than the model takes.
    SIZE = "too long"
    #: More bytes than the server takes, which files have and tokens do not count.
    BYTES = "too large"
    #: The model takes no images.
    NO_VISION = "images not taken"
    #: A file or a link that the provider, or its client, cannot use.
    FILE = "file not taken"
    #: A content filter.
    CONTENT = "filtered"
    #: Refused with no reason that we know: it may be any of the above, or a setting.
    UNEXPLAINED = "refused"
    #: A passing failure.
    OUTAGE = "outage"
    #: A setting, the key, the account or the model's name. No change to the messages helps.
    SETTINGS = "settings"


def _phrases(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_SETTING = (
    "temperature|top_?[pk]|max_?(?:completion_|output_?)?tokens|stop_?sequences|seed|tool_?choice"
    "|(?:presence|frequency)_?penalty|logit_bias|response_format|reasoning[._]effort|service_tier"
    "|budget_tokens|parallel_tool_calls"
)
# A wrong guess here costs requests or a failed call, but no message: only a request shows guilt.
_SAID = {
    Fault.SIZE: _phrases(
        "context.(?:length|window|size|limit)",
        r"tokens \+ .max_new_tokens|max_tokens must be at least 1, got -|prompt tokens limit",
        "(?:prompt|input) is too long",
        "request too large for",
        "input token count",
    ),
    Fault.BYTES: _phrases("payload size exceeds", "entity too large", "request_too_large"),
    Fault.NO_VISION: _phrases(
        "image_url is only supported|required for image input",
        "unknown variant .image_url",
        "image inputs? (?:is|are|modality is) not (?:supported|enabled)",
        "(?:not|n't|no endpoints found that) support (?:the )?(?:image|vision)",
    ),
    Fault.CONTENT: _phrases(
        "usage (?:polic|guidelines)|flagged|censorship",
        "content.(?:filter|management|policy|exists risk)",
        "prohibited.content",
    ),
    Fault.FILE: _phrases(
        "download",
        r"(?:process|valid|invalid|fetch|access|decode)[\w ]{0,20}[ _](?:image|file|pdf|url)",
        r"\b(?:image|file|pdf)\b[^.]{0,60}(?:not found|expired|exceeds|not exist)",
    ),
    Fault.SETTINGS: _phrases(
        "credit balance",
        "api.key|security token|not authorized to|have (?:access|permission) to",
        "model not exist|model_not_found|model identifier is invalid",
        rf"""(?:^|invalid |unsupported \w+: |['"`.])(?:{_SETTING})\b""",
    ),
}
_OF_THE_ACCOUNT = (
    exceptions.ModelAuthenticationError,
    exceptions.ModelNotFoundError,
    exceptions.ModelQuotaExceededError,
    exceptions.ModelSchemaTooComplexError,
)
_REFUSING = (400, 415, 422)
_PLAIN = (None, 401, 408, 429, 502, 503, 504, 529)


def fault_of(error: BaseException) -> Fault:
    """For an error that came from the model, as opposed to a tool, a capability or a save."""
    return min(map(_fault, causes(error)), key=list(Fault).index)


def may_work_later(error: BaseException) -> bool:
    """Whether the same request may work later, if only with one of several models."""
    return any(_fault(cause) in (Fault.OUTAGE, Fault.SETTINGS) for cause in causes(error))


def is_plain(error: BaseException) -> bool:
    """Whether it is a rate limit, a bad key or an outage that no message could have caused."""
    return all(getattr(cause, "status_code", None) in _PLAIN for cause in causes(error))


def causes(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [cause for inner in error.exceptions for cause in causes(inner)]
    return [error]


def _fault(error: BaseException) -> Fault:
    if isinstance(error, exceptions.ContentFilterError):
        return Fault.CONTENT
    if isinstance(error, exceptions.ModelContextWindowExceededError):
        return Fault.SIZE
    if isinstance(error, exceptions.ModelFeatureUnsupportedError):
        if error.feature == "image_input":
            return Fault.NO_VISION
        return Fault.FILE if str(error.feature).endswith("_input") else Fault.SETTINGS
    if isinstance(error, ResponseRejected):
        return Fault.UNEXPLAINED
    if isinstance(error, exceptions.ModelAPIError):
        return _fault_of_provider(error)
    if isinstance(error, exceptions.AgentRunError):
        return Fault.OUTAGE
    return Fault.FILE  # the client failed to build the request: it downloads and converts files


def _fault_of_provider(error: exceptions.ModelAPIError) -> Fault:
    status = getattr(error, "status_code", None)
    if status == 413:
        return Fault.BYTES
    said = _said(error)
    if status == 429:  # a request larger than a minute's allowance never passes
        return Fault.SIZE if said is Fault.SIZE else Fault.SETTINGS
    if status != 401 and said in (Fault.SIZE, Fault.BYTES, Fault.NO_VISION):
        return said
    if status in (403, 451):  # moderation and firewalls answer so too
        return said or Fault.UNEXPLAINED
    if isinstance(error, _OF_THE_ACCOUNT) or status in (401, 402, 404):
        return Fault.FILE if said is Fault.FILE else Fault.SETTINGS
    refusing = status in _REFUSING or isinstance(error, exceptions.ModelRequestRejectedError)
    return (said or Fault.UNEXPLAINED) if refusing else Fault.OUTAGE


def _said(error: exceptions.ModelAPIError) -> Fault | None:
    # The message of an HTTP error has the model's name in it, which may say "image" or "file".
    texts = _texts(error.message if error.body is None else error.body)
    return next((fault for fault, said in _SAID.items() if any(map(said.search, texts))), None)


def _texts(body: object) -> list[str]:
    if isinstance(body, dict | list):
        # Under "input", a validation error quotes the user.
        items = [v for k, v in body.items() if k != "input"] if isinstance(body, dict) else body
        return [text for item in items for text in _texts(item)]
    return [str(body)[:2000]]
