"""A chain of relationships, and the query that reaches its end from one row and no other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import BinaryExpression, Column, ColumnElement, Select, and_, select, tuple_
from sqlalchemy.orm import Mapper, RelationshipProperty, Session, aliased
from sqlalchemy.sql import operators

from ...config import did_you_mean
from ...errors import ConfigError


@dataclass(frozen=True)
class Path:
    root: Mapper[Any]
    steps: tuple[RelationshipProperty[Any], ...]

    @classmethod
    def of(cls, root: Mapper[Any], names: Sequence[str], where: str) -> Path:
        """``where`` begins an error's sentence."""
        path = cls(root, ())
        for name in names:
            known = path.mapper.relationships
            if name not in known:
                advice = did_you_mean(name, known.keys()) if known else "It has none."
                owner = path.mapper.class_.__name__
                raise ConfigError(f"{where}, but {owner} has no relationship {name!r}. {advice}")
            path = cls(root, (*path.steps, known[name]))
        return path

    @property
    def mapper(self) -> Mapper[Any]:
        return self.steps[-1].mapper if self.steps else self.root

    @property
    def entity(self) -> Any:
        """The class at its end, or the alias that a relationship leads to."""
        return self.steps[-1].entity.entity if self.steps else self.root.class_

    @property
    def key(self) -> list[Any]:
        return _key_of(self.entity, self.mapper)

    @property
    def is_to_many(self) -> bool:
        return any(step.uselist for step in self.steps)

    def select(self, identity: Sequence[Any], *columns: Any) -> Select[Any]:
        """Of each row at its end, once, however many ways lead to that."""
        if not self.steps:
            return select(*columns).where(_is(self.key, identity))
        last = self.steps[-1]
        if last.secondary is None and (_has_one_parent(last) or not self._before.is_to_many):
            return self._joined(identity, columns)  # which has none twice, and is much faster
        return select(*columns).where(_among(self.key, self._joined(identity, self.key)))

    def narrowed(self, session: Session, identity: Sequence[Any]) -> tuple[Path, Sequence[Any]]:
        """The rest of it, and where that starts, after any step to the first of several rows."""
        for at, step in enumerate(self.steps, 1):
            head = Path(self.root, self.steps[:at])
            if step.order_by and not head.is_to_many:
                query = head.select(identity, *head.key).order_by(*step.order_by).limit(1)
                first = session.execute(query).first() or [None] * len(head.key)
                return Path(head.mapper, self.steps[at:]).narrowed(session, tuple(first))
        return self, identity

    @property
    def _before(self) -> Path:
        return Path(self.root, self.steps[:-1])

    def _joined(self, identity: Sequence[Any], columns: Sequence[Any]) -> Select[Any]:
        # Each class is also queried as itself, since loader criteria pass over aliases by default.
        before, step = self._before, self.steps[-1]
        parent: Any = aliased(before.mapper, flat=True)
        key = _key_of(parent, before.mapper)
        if before.steps:
            anchor = _among(key, before._joined(identity, before.key))
        else:
            anchor = _is(key, identity)
        return select(*columns).select_from(parent).join(getattr(parent, step.key)).where(anchor)


def _has_one_parent(step: RelationshipProperty[Any]) -> bool:
    join = step.primaryjoin
    is_equality = isinstance(join, BinaryExpression) and join.operator is operators.eq
    is_plain = is_equality and all(isinstance(side, Column) for side in join.get_children())
    return is_plain and set(step.local_columns) == set(step.parent.primary_key)


def _key_of(entity: Any, mapper: Mapper[Any]) -> list[Any]:
    return [getattr(entity, mapper.get_property_by_column(c).key) for c in mapper.primary_key]


def _is(key: list[Any], identity: Sequence[Any]) -> ColumnElement[bool]:
    return and_(*(column == value for column, value in zip(key, identity, strict=True)))


def _among(key: list[Any], query: Select[Any]) -> ColumnElement[bool]:
    left = tuple_(*key) if len(key) > 1 else key[0]
    return left.in_(query.correlate(None))
