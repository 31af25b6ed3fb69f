"""A store in mem0, hosted or open source, which searches by meaning."""

from .store import Mem0Store

__all__ = ["Mem0Store"]
