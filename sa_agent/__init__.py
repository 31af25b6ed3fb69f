"""``acts_as_agent`` for SQLAlchemy: a row of your own table becomes an LLM agent that remembers."""

from .api.agent import Agent
from .approval import Approval, Deferred
from .change import Change
from .config import AgentConfig, Compact, Facts, Recall, Window
from .errors import (
    AgentError,
    ApprovalNeeded,
    Busy,
    Cancelled,
    ConfigError,
    InputError,
    LeaseLost,
    OverBudget,
    ResultNeeded,
    StateError,
    StoreError,
    ToolError,
    UncommittedTurnWarning,
)
from .memory.search import Hit
from .orm.declare import AgentMixin, acts_as_agent
from .state.fact import Fact
from .state.message import Attachment, Message, Summary, ToolCall, Usage
from .state.queued import Queued
from .state.record import Erasure
from .state.reply import Reply
from .stores import Storage
from .tools import ToolContext, tool

__all__ = [
    "Agent",
    "AgentConfig",
    "AgentError",
    "AgentMixin",
    "Approval",
    "ApprovalNeeded",
    "Attachment",
    "Busy",
    "Cancelled",
    "Change",
    "Compact",
    "ConfigError",
    "Deferred",
    "Erasure",
    "Fact",
    "Facts",
    "Hit",
    "InputError",
    "LeaseLost",
    "Message",
    "OverBudget",
    "Queued",
    "Recall",
    "Reply",
    "ResultNeeded",
    "StateError",
    "Storage",
    "StoreError",
    "Summary",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "UncommittedTurnWarning",
    "Usage",
    "Window",
    "acts_as_agent",
    "tool",
]
