"""``@acts_as_agent`` and ``AgentMixin``: two spellings of one thing.

Both leave an ``AgentConfig`` in ``__agent__``. When the class is mapped, or at once if it
already is, `_install` adds the columns, the listeners, ``agent`` and the methods of `AskMixin`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, overload

import sqlalchemy
from sqlalchemy import event
from sqlalchemy.orm import Mapper

from ..api.handles import AskMixin, Handle
from ..config import AgentConfig, given_options, on_new_config
from ..core.spec import Spec
from ..errors import ConfigError
from . import listeners
from .backend import RowBackend
from .binding import ATTRIBUTE, Binding
from .queries import ModelQueries
from .schema import add_schema

C = TypeVar("C", bound=type)

_METHODS = ("talk", "ask", "atalk", "aask")


class Accessor:
    """``row.agent`` is that row's conversation; ``Model.agent`` is SQL over all of them."""

    @overload
    def __get__(self, row: None, cls: Any) -> ModelQueries: ...
    @overload
    def __get__(self, row: object, cls: Any) -> Handle: ...
    def __get__(self, row: object, cls: Any) -> ModelQueries | Handle:
        return ModelQueries(cls) if row is None else Handle(RowBackend(row))


class AgentMixin(AskMixin):
    """The spelling that type checkers can see::

    class Ticket(AgentMixin, Base):
        __agent__ = AgentConfig(model="anthropic:claude-sonnet-4-5")
    """

    if TYPE_CHECKING:
        agent: ClassVar[Accessor]


@overload
def acts_as_agent(cls: C, /) -> C: ...
@overload
def acts_as_agent(**options: Any) -> Callable[[C], C]: ...
def acts_as_agent(cls: Any = None, /, **options: Any) -> Any:
    """Make each row of a mapped class an agent. The options are those of `AgentConfig`."""
    if not isinstance(cls, type | None):
        raise ConfigError(f"Options go by name, as in @acts_as_agent(model={cls!r}).")
    config = AgentConfig(**options)

    def decorate(cls: C) -> C:
        own = vars(cls).get("__agent__")
        merged = AgentConfig(**{**(given_options(own) if own else {}), **given_options(config)})
        type.__setattr__(cls, "__agent__", merged)
        mapper: object = sqlalchemy.inspect(cls, raiseerr=False)
        if isinstance(mapper, Mapper) and mapper.class_ is cls:
            _install(mapper, cls)
        return cls

    return decorate if cls is None else decorate(cls)


@event.listens_for(AgentMixin, "instrument_class", propagate=True)
def _install_when_built(mapper: Mapper[Any], cls: type) -> None:
    event.listen(mapper, "after_mapper_constructed", _install)


@cache
def _watch_other_classes() -> None:
    """Only from the first `AgentConfig` on, so that importing this package changes nothing."""

    @event.listens_for(Mapper, "instrument_class")
    def install_if_configured(mapper: Mapper[Any], cls: type) -> None:
        configured = isinstance(getattr(cls, "__agent__", None), AgentConfig)
        if configured and not issubclass(cls, AgentMixin):
            _install_when_built(mapper, cls)


on_new_config.append(_watch_other_classes)


def _install(mapper: Mapper[Any], cls: type) -> None:
    config = _inherited_config(cls)
    inherited: Binding | None = getattr(cls, ATTRIBUTE, None)
    _check_names(mapper, config, may_override=bool(inherited) or issubclass(cls, AgentMixin))
    if config.encryption_keys is not None:
        from ..encryption.options import check

        check(cls.__name__, config)
        from .encryption import guard  # only now, since it needs the extra

        guard.install(mapper)
    if inherited and (inherited.mapper is mapper or not mapper.concrete):
        schema = inherited.schema
        schema.check_shared(cls, config)
    else:
        schema = add_schema(mapper, config)
    binding = Binding(mapper, Spec(cls, config), schema)
    added: dict[str, Any] = {
        name: vars(AskMixin)[name] for name in _METHODS if not hasattr(cls, name)
    }
    added |= {
        config.accessor: Accessor(),
        ATTRIBUTE: binding,
        "__agent_backend__": RowBackend,
    }
    for name, value in added.items():
        type.__setattr__(cls, name, value)  # past the metaclass, which would map or refuse them
    listeners.install(binding)
    has_generated = any(options.generated for options in binding.spec.methods.values())
    if config.sees or config.reads or config.mask or has_generated:
        binding.spec.sources = binding.sources
        listeners.check_when_configured(binding)


def _inherited_config(cls: type) -> AgentConfig[Any]:
    """A subclass states only the options that it changes."""
    options: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        if (config := vars(base).get("__agent__")) is not None:
            if not isinstance(config, AgentConfig):
                raise ConfigError(f"{base.__name__}.__agent__ must be an AgentConfig(...).")
            options |= given_options(config)
    return AgentConfig(**options)


def _check_names(mapper: Mapper[Any], config: AgentConfig[Any], *, may_override: bool) -> None:
    cls = mapper.class_
    for name in _METHODS:
        found = inspect.getattr_static(cls, name, None)
        if found is not None and not (may_override and inspect.isfunction(found)):
            raise ConfigError(
                f"{cls.__name__} already has {name!r}, which an agent needs. Rename it."
            )
    found = inspect.getattr_static(cls, config.accessor, None)
    if config.accessor in (*_METHODS, config.data_column) or not isinstance(found, Accessor | None):
        raise ConfigError(
            f"{cls.__name__} already has {config.accessor!r}. Give the agent another name, as "
            'in accessor="assistant".'
        )
    if config.owner is not None and config.owner not in mapper.columns:
        raise ConfigError(f"owner={config.owner!r} is not a column of {cls.__name__}.")
