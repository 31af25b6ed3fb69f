"""The query behind one call of a read tool."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from sqlalchemy import ColumnElement, and_, false, func, or_
from sqlalchemy.exc import DBAPIError, StatementError
from sqlalchemy.orm import Mapper, Session

from ...errors import ConfigError
from ...sql.dialects import support_for
from ...state.encoding import dumps
from ..sources import LONGEST_PAGE, Condition, Reading, Source, UnfitValue
from ..values import shown
from .columns import Listed, is_column, is_hybrid, listed, no_such_column
from .paths import Path

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_LONGEST_NAME = 64


def readers_of(
    mapper: Mapper[Any],
    reads: Mapping[str, Sequence[str]],
    private: Callable[[Mapper[Any]], Collection[str]],
) -> dict[str, Reader]:
    """By the name of each one's tool. ``private`` gives the attributes that hold a conversation."""
    ends = Counter(name.rpartition(".")[2] for name in reads)
    readers = {}
    for name, names in reads.items():
        where, steps = f"The reads of {mapper.class_.__name__} has {name!r}", name.split(".")
        path = Path.of(mapper, steps, where)
        tool = "_".join(["read", *(steps if ends[steps[-1]] > 1 else steps[-1:])])
        if tool in readers or len(tool) > _LONGEST_NAME or not tool.isascii():
            raise ConfigError(
                f"{where}, whose tool would be {tool}. That name must be its own, in ASCII, and "
                f"have up to {_LONGEST_NAME} characters: rename the relationship."
            )
        columns = {each: _listed(path, each, where, private(path.mapper)) for each in names}
        fields = {each: column.field for each, column in columns.items()}
        readers[tool] = Reader(Source(tool, name, fields), path, columns)
    return readers


def _listed(path: Path, name: str, where: str, private: Collection[str]) -> Listed:
    if name in private or not (is_column(path, name) or is_hybrid(path, name)):
        raise no_such_column(path, name, where, private)
    return listed(path, name, where)


class Reader:
    def __init__(self, source: Source, path: Path, columns: Mapping[str, Listed]) -> None:
        self.source = source
        self._path = path
        self._columns = columns

    def read(self, session: Session, identity: Sequence[Any], reading: Reading) -> dict[str, Any]:
        read = self._totals if reading.count or reading.sum else self._page
        try:
            return read(session, *self._path.narrowed(session, identity), reading)
        except StatementError as error:
            dialect = support_for(session.get_bind(self._path.mapper).dialect)
            is_unfit = not isinstance(error, DBAPIError) or dialect.is_about_a_value(error)
            if reading.where and is_unfit:
                raise UnfitValue from error
            raise

    def _totals(
        self, session: Session, path: Path, identity: Sequence[Any], reading: Reading
    ) -> dict[str, Any]:
        summed = {name: self._columns[name] for name in reading.sum}
        totals = func.count(path.key[0]), *(column.summed for column in summed.values())
        query = path.select(identity, *totals).where(*map(self._test, reading.where))
        count, *values = list[Any](session.execute(query).one())
        sums = {n: shown(summed[n].total(v)) for n, v in zip(summed, values, strict=True)}
        return {"count": count, **({"sum": sums} if sums else {})}

    def _page(
        self, session: Session, path: Path, identity: Sequence[Any], reading: Reading
    ) -> dict[str, Any]:
        query = (
            path.select(identity, *(column.selected for column in self._columns.values()))
            .where(*map(self._test, reading.where))
            .order_by(*self._order(reading))
            .limit(reading.limit + 1)
            .offset(reading.offset or None)
        )
        found, rows, room = session.execute(query).all(), list[dict[str, Any]](), LONGEST_PAGE
        for values in found[: reading.limit]:
            row = dict(zip(self._columns, map(shown, values), strict=True))
            room -= len(dumps(row))
            if rows and room < 0:
                break
            rows.append(row)
        if len(rows) == len(found):
            return {"rows": rows, "more": False}
        return {"rows": rows, "more": True, "next_offset": reading.offset + len(rows)}

    def _order(self, reading: Reading) -> list[Any]:
        """The key breaks ties, so that no row is on two pages. NULL comes last everywhere."""
        column = self._columns[reading.order_by] if reading.order_by else None
        nulls = [column.attribute.is_(None)] if column and column.may_be_null else []
        order = [*([column.attribute] if column else []), *self._path.key]
        return [*nulls, *(each.desc() if reading.descending else each for each in order)]

    def _test(self, condition: Condition) -> ColumnElement[bool]:
        column, value = self._columns[condition.column], condition.value
        attribute: ColumnElement[Any] = column.attribute
        if value is None:
            return column.is_null if condition.operator == "=" else ~column.is_null
        match condition.operator:
            case "contains":
                return attribute.icontains(value, autoescape=True)
            case "=":
                return _equals(column, value)
            case "!=":
                return or_(~_equals(column, value), attribute.is_(None))
            case "in" if column.field.kind == "datetime":
                return or_(false(), *(_equals(column, item) for item in value))
            case "in":
                return attribute.in_([column.bound(item) for item in value])
            case "<=" | ">" if day := _day(column, value):
                before_next = attribute < column.bound(day[1])
                return before_next if condition.operator == "<=" else ~before_next
        value = day[0] if (day := _day(column, value)) else value
        test: ColumnElement[bool] = _COMPARISONS[condition.operator](attribute, column.bound(value))
        return test


def _equals(column: Listed, value: Any) -> ColumnElement[bool]:
    attribute: ColumnElement[Any] = column.attribute
    if day := _day(column, value):
        return and_(attribute >= column.bound(day[0]), attribute < column.bound(day[1]))
    return attribute == column.bound(value)


def _day(column: Listed, value: Any) -> tuple[datetime, datetime] | None:
    """The start and end of a date that is given for a datetime."""
    if column.field.kind != "datetime" or type(value) is not date:
        return None
    start = datetime.combine(value, time(), UTC)
    return start, start + timedelta(days=1)
