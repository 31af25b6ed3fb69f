"""The options of an agent and of one call, checked where they are written."""

from __future__ import annotations

import difflib
import inspect
import math
import os
import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from datetime import timedelta
from decimal import Decimal
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    Protocol,
    Self,
    TypeAlias,
    TypedDict,
    TypeGuard,
)

from typing_extensions import TypeVar

from .errors import AgentError, ConfigError
from .languages import checked_languages

if TYPE_CHECKING:
    from pydantic_ai.messages import UserContent
    from pydantic_ai.models import Model
    from pydantic_ai.output import OutputSpec

T = TypeVar("T")
Output = TypeVar("Output", default=str, covariant=True)

#: A value, or a function of the row that gives it for each turn.
PerRow: TypeAlias = T | Callable[[Any], T]
Commit: TypeAlias = bool | Literal["auto", "strict"]
Format: TypeAlias = Literal["auto", "jsonb", "json", "string"]
Attachable: TypeAlias = "str | bytes | os.PathLike[str] | UserContent"
EncryptionKeys: TypeAlias = Sequence[bytes | Literal["clear"]] | None
Money: TypeAlias = Decimal | float | None

_PERIOD = re.compile(r"(\d+(?:\.\d+)?)\s*([smhdw])", re.IGNORECASE)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}

#: Called for each `AgentConfig`, since a class that has one in ``__agent__`` may be mapped next.
on_new_config: list[Callable[[], object]] = []


@dataclass(frozen=True, kw_only=True)
class Window:
    """Send the model only the latest whole turns that fit, and the current one.

    With ``step``, the start moves that many messages at a time. In between, each request
    extends the last, so the provider's prompt cache holds.
    """

    messages: int | None = None
    tokens: int | None = None
    step: int = 1

    def __post_init__(self) -> None:
        if self.messages is None and self.tokens is None:
            raise ConfigError("Window needs messages= or tokens=.")
        check_count("Window messages", self.messages, least=0)
        check_count("Window tokens", self.tokens)
        check_count("Window step", self.step)
        if self.messages is not None and self.step > max(self.messages, 1):
            raise ConfigError("Window step cannot be more than its messages.")


@dataclass(frozen=True, kw_only=True)
class Compact:
    """Fold older turns into a rolling summary once those outside it pass any limit given.

    ``share`` is a fraction of the model's context, and is 0.75 when no limit is given. Up to
    ``keep`` of the latest messages stay as they are.
    """

    messages: int | None = None
    tokens: int | None = None
    share: float | None = None
    keep: int = 6
    model: str | Model | None = None
    instructions: str | None = None

    def __post_init__(self) -> None:
        check_count("Compact messages", self.messages)
        check_count("Compact tokens", self.tokens)
        check_count("Compact keep", self.keep, least=0)
        if self.share is not None and not (isinstance(self.share, float) and 0 < self.share < 1):
            raise ConfigError(f"Compact share must be between 0 and 1, not {self.share!r}.")


@dataclass(frozen=True, kw_only=True)
class Facts:
    """``facts=True`` with other limits: the model sees up to ``tokens`` of the newest facts."""

    tokens: int = 1000
    #: Whether the model gets the tools ``remember`` and ``forget``.
    tools: bool = True

    def __post_init__(self) -> None:
        check_count("Facts tokens", self.tokens, least=0)


@dataclass(frozen=True)
class Recall:
    """Search over all that was said: by words, and with an ``embedder`` by meaning too."""

    #: A Pydantic AI embedding model or its name, ``"fastembed:NAME"``, or a function from a list
    #: of texts to a list of vectors.
    embedder: Any = None
    _: KW_ONLY
    #: Each turn, the model is shown up to ``k`` hits within ``tokens``.
    k: int = 5
    tokens: int = 1000
    min_score: float | None = None
    #: From 0 to 1: how much of the prompt a hit must account for, to be shown.
    min_relevance: float = 0.25
    #: Those whose words are found in any of their forms, as ISO 639-1 codes.
    languages: Sequence[str] = ("en",)
    #: Whether the model gets the tool ``recall``.
    tool: bool = True
    dimensions: int | None = None
    embedder_name: str | None = None
    #: What goes before a query and before a passage. By default, what the model's name calls for.
    prefixes: tuple[str, str] | None = None
    #: The most characters embedded at once, and the seconds that a batch may take.
    chunk: int = 1000
    timeout: float = 20

    def __post_init__(self) -> None:
        embedder = self.embedder
        if not (
            isinstance(embedder, str | None) or callable(embedder) or hasattr(embedder, "embed")
        ):
            raise ConfigError(f"embedder must be a model, its name or a function: {embedder!r}.")
        check_count("Recall k", self.k, least=0)
        check_count("Recall tokens", self.tokens, least=0)
        check_count("Recall dimensions", self.dimensions)
        check_count("Recall chunk", self.chunk)
        check_seconds("Recall timeout", self.timeout)
        check_share("Recall min_relevance", self.min_relevance)
        if not (self.prefixes is None or (_are_texts(self.prefixes) and len(self.prefixes) == 2)):
            raise ConfigError(
                'Recall prefixes are two texts, as in ("query: ", "passage: "), '
                f"not {self.prefixes!r}."
            )
        object.__setattr__(self, "languages", checked_languages(self.languages))


class _Storage(Protocol):
    """``sa_agent.Storage``, which is above this module."""

    @property
    def _sink(self) -> Any: ...


@dataclass(frozen=True, kw_only=True)
class AgentConfig(Generic[Output]):
    """The options of ``acts_as_agent``, ``AgentMixin`` and ``Agent``."""

    model: PerRow[str | Model] | None = None
    instructions: PerRow[str | None] = None
    settings: PerRow[Mapping[str, Any] | None] = None
    schema: OutputSpec[Output] | None = None
    tools: PerRow[Sequence[Any]] = ()
    toolsets: PerRow[Sequence[Any]] = ()
    capabilities: Sequence[Any] = ()
    confirm: Collection[str] = ()
    concurrency: int | None = None
    max_steps: int = 25
    stream: Any = None
    tracer: Any = None
    data_column: str = "data"
    accessor: str = "agent"
    format: Format = "auto"
    gin_index: bool = False
    commit: Commit = "auto"
    wait: float = 60
    lease: float = 30
    history: Literal["column", "table"] = "column"
    window: int | Window | None = None
    compact: Compact | None = None
    owner: str | None = None
    facts: bool | Facts = False
    recall: Recall | None = None
    storage: _Storage | None = None
    send_names: bool = False
    budget: Callable[[Any], Money | Awaitable[Money]] | None = None
    on_usage: Callable[[Any, Any], object] | None = None
    sees: Sequence[str] = ()
    reads: Mapping[str, Sequence[str]] | None = None
    audit: bool = False
    mask: Sequence[Any] = ()
    queue: bool = False
    encryption_keys: (
        EncryptionKeys | Callable[[Any], EncryptionKeys | Awaitable[EncryptionKeys]]
    ) = field(default=None, repr=False)
    allow_unencrypted: Sequence[Literal["vectors", "storage", "celery"]] = ()
    encrypted_as: str | None = None

    def __new__(cls, *args: Any, **options: Any) -> Self:
        if args:
            raise ConfigError(f"Options go by name, as in model={args[0]!r}.")
        refuse_unknown(options, [option.name for option in fields(cls)])
        for notify in on_new_config:
            notify()
        config = super().__new__(cls)
        object.__setattr__(config, "_given", options)
        return config

    def __post_init__(self) -> None:
        _check_choice("format", self.format, ("auto", "jsonb", "json", "string"))
        _check_choice("history", self.history, ("column", "table"))
        check_commit(self.commit)
        check_seconds("wait", self.wait)
        check_seconds("lease", self.lease, least=0.05)
        check_stream(self.stream)
        check_count("max_steps", self.max_steps)
        check_count("concurrency", self.concurrency)
        if not isinstance(self.window, Window):
            check_count("window", self.window, least=0)
        kinds: tuple[tuple[str, Any, str], ...] = (
            ("instructions", str | Callable | None, "a string, or a function of the row"),
            ("settings", Mapping | Callable | None, "a dict, or a function of the row"),
            ("tools", list | tuple | Callable, "a list, or a function of the row"),
            ("toolsets", list | tuple | Callable, "a list, or a function of the row"),
            ("capabilities", list | tuple, "a list"),
            ("confirm", list | tuple | set | frozenset, "a list of tool names"),
            ("compact", Compact | None, "a Compact(...)"),
            ("facts", bool | Facts, "True, False or a Facts(...)"),
            ("recall", Recall | None, "a Recall(...)"),
            ("owner", str | None, "the name of a column"),
            ("budget", Callable | None, "a function of the row that gives the money left"),
            ("on_usage", Callable | None, "a function of the row and a Usage"),
            ("send_names", bool, "True or False"),
            ("reads", Mapping | None, 'a dict, as in {"orders": ["id", "total"]}'),
            ("audit", bool, "True or False"),
            ("queue", bool, "True or False"),
            ("mask", list | tuple, "a list of columns"),
            ("encrypted_as", str | None, "the name that the table had"),
        )
        for name, kind, wanted in kinds:
            if not isinstance(getattr(self, name), kind):
                raise ConfigError(f"{name} must be {wanted}, not {getattr(self, name)!r}.")
        check_names("sees", self.sees)
        check_names("allow_unencrypted", self.allow_unencrypted)
        for path, columns in (self.reads or {}).items():
            check_names("The keys of reads", [path])
            check_names(f"reads[{path!r}]", columns, least=1)
        if self.on_usage:
            check_takes("on_usage", self.on_usage, "row", "usage")
        for name in ("data_column", "accessor"):
            if not str(getattr(self, name)).isidentifier():
                raise ConfigError(f"{name} must be a Python name, not {getattr(self, name)!r}.")
        if self.storage is not None and not hasattr(self.storage, "_sink"):
            raise ConfigError(f"storage must be a Storage(...), not {type(self.storage).__name__}.")
        if self.gin_index and self.format not in ("auto", "jsonb"):
            raise ConfigError('gin_index needs JSONB: use format="auto" or format="jsonb".')


class TurnOptions(TypedDict, total=False):
    """Each takes the place of the class's option of that name."""

    stream: Any
    commit: Commit | None
    wait: float | None
    model: str | Model | None
    instructions: str | None
    settings: Mapping[str, Any] | None


class PromptOptions(TurnOptions, total=False):
    attachments: Attachable | Sequence[Attachable] | None
    key: str | None
    actor: Any
    name: str | None
    metadata: dict[str, Any] | None


def checked_options(options: Mapping[str, Any], kind: type) -> dict[str, Any]:
    """The options that were given a value."""
    refuse_unknown(options, ["schema", *kind.__annotations__])
    given = {name: value for name, value in options.items() if value is not None}
    check_commit(given.get("commit", "auto"))
    check_seconds("wait", given.get("wait", 0))
    check_stream(given.get("stream"))
    return given


def given_options(config: AgentConfig[Any]) -> dict[str, Any]:
    """The options that were written out, as opposed to left at their defaults."""
    return dict(vars(config)["_given"])


def refuse_unknown(options: Iterable[str], known: Sequence[str]) -> None:
    for name in options:
        if name not in known:
            raise ConfigError(f"There is no option {name!r}. {did_you_mean(name, known)}")


def did_you_mean(name: str, known: Sequence[str]) -> str:
    close = difflib.get_close_matches(name, known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"There are: {', '.join(known)}."


def _are_texts(value: object) -> TypeGuard[Sequence[str]]:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)


def check_names(name: str, value: object, least: int = 0) -> None:
    if not _are_texts(value) or len(value) < least:
        raise ConfigError(f"{name} must be a list of names, not {value!r}.")


def check_commit(value: object) -> None:
    if not isinstance(value, bool) and value not in ("auto", "strict"):
        raise ConfigError(f'commit must be "auto", "strict", True or False, not {value!r}.')


def check_seconds(name: str, value: object, least: float = 0) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value < 1e9:
        raise ConfigError(f"{name} must be a number of seconds, {least} or more, not {value!r}.")


def check_share(name: str, value: object, error: type[AgentError] = ConfigError) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise error(f"{name} is from 0 to 1, not {value!r}.")


def period(value: object) -> timedelta | None:
    """Of a timedelta, or of text such as ``"90s"`` or ``"2d"``. None of anything else."""
    if isinstance(value, str) and (found := _PERIOD.fullmatch(value.strip())):
        seconds = float(found[1]) * _SECONDS[found[2].lower()]
        return timedelta(seconds=min(seconds, timedelta.max.days * 86_400))
    return value if isinstance(value, timedelta) else None


def check_takes(name: str, function: Callable[..., Any], *args: str, **named: None) -> None:
    try:
        inspect.signature(function).bind(*args, **named)
    except TypeError as error:
        raise ConfigError(f"{name} must take ({', '.join([*args, *named])}): {error}.") from None
    except ValueError:  # a built-in one may have no signature
        pass


def check_stream(value: object) -> None:
    if value and not (callable(value) or hasattr(value, "write")):
        raise ConfigError(f"stream must be a file, such as sys.stdout, or a function: {value!r}.")


def check_count(
    name: str,
    value: object,
    least: int = 1,
    below: float = math.inf,
    error: type[AgentError] = ConfigError,
) -> None:
    if value is not None and (type(value) is not int or not least <= value < below):
        raise error(f"{name} must be a whole number, {least} or more, not {value!r}.")


def _check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise ConfigError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
