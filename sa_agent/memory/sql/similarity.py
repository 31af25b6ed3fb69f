"""Cosines between a query and passages: in the database if it can, and else by NumPy."""

from __future__ import annotations

import logging
from base64 import b64decode
from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, Select, literal_column, select

from ...errors import ConfigError
from ...sql.dialects import support_for
from ...sql.dialects.base import VectorSupport
from ..ranking.corpus import Similarities, Spot
from ..search import Vector
from .places import Places
from .tables import RecallTables

log = logging.getLogger("sa_agent")

#: Up to this many passages, comparing the query with each is quicker than a filtered HNSW scan.
EXACT_UP_TO = 5000
_NEAREST = 200
_SAMPLE = 500


class Comparison:
    def __init__(
        self,
        connection: Connection,
        tables: RecallTables,
        places: Places,
        vector: Vector,
    ) -> None:
        assert tables.vectors is not None
        self._connection = connection
        self._tables = tables
        self._vectors = vectors = tables.vectors
        self._spot = places.spot
        self._vector = vector
        self._size = len(vector.values)
        self._joined = places.query.join(vectors, vectors.c.passage_id == tables.passages.c.id)
        # A literal, or the planner could not match it with a partial index.
        size: Any = literal_column(str(self._size))
        self._names = [vector.embedder, vector.formerly or vector.embedder]
        self._ours = vectors.c.embedder.in_(self._names) & (vectors.c.dimensions == size)
        self._comparable = self._joined.where(self._ours)

    def run(self, count: int, also: Collection[int], wanted: int) -> Similarities:
        """``count`` passages are searched, and those with the ids in ``also`` must be compared."""
        if (sql := support_for(self._connection.dialect).vectors) is None:
            rows = sample = self._by_numpy()
        elif count <= EXACT_UP_TO:
            rows = sample = self._in_sql(sql, self._comparable)
        else:
            sample = self._in_sql(sql, self._comparable.limit(_SAMPLE))
            rows = self._in_sql(sql, self._comparable.where(self._tables.passages.c.id.in_(also)))
            rows += self._nearest(sql, max(wanted, _NEAREST))
        found: dict[Spot, float] = {}
        for spot, cosine in rows:  # a long text is as good as its best part
            found[spot] = max(cosine, found.get(spot, -1))
        if len(found) < count:
            self._warn_if_stale()
        return Similarities(found, [cosine for _, cosine in sample])

    def _in_sql(self, sql: VectorSupport, query: Select[Any]) -> list[tuple[Spot, float]]:
        negated = sql.negated_cosine(self._vectors.c.embedding, self._vector.values)
        rows = self._connection.execute(query.add_columns(negated)).all()
        return [(self._spot(row), -row[-1]) for row in rows]

    def _nearest(self, sql: VectorSupport, limit: int) -> list[tuple[Spot, float]]:
        sql.keep_scanning(self._connection)
        pair = self._vectors.c.embedding, self._vector.values
        rows = self._in_sql(
            sql, self._comparable.order_by(sql.indexed_distance(*pair)).limit(limit)
        )
        if len(rows) < limit:  # the scan gave up among other owners' vectors
            exactly = self._comparable.order_by(sql.negated_cosine(*pair))
            rows = self._in_sql(sql, exactly.limit(limit))
        return rows

    def _by_numpy(self) -> list[tuple[Spot, float]]:
        try:
            import numpy
        except ImportError as error:
            raise ConfigError(
                "Recall with an embedder needs NumPy on this database. Install it with: "
                'pip install "sa-agent[embeddings]"'
            ) from error
        query = self._comparable.add_columns(self._vectors.c.embedding)
        rows = self._connection.execute(query).all()
        matrix = numpy.frombuffer(b"".join(b64decode(row[-1]) for row in rows), "<f4").reshape(
            -1, self._size
        )
        cosines = matrix @ numpy.array(self._vector.values, "<f4")
        return list(zip(map(self._spot, rows), cosines.tolist(), strict=True))

    def _warn_if_stale(self) -> None:
        c, name = self._vectors.c, self._vector.embedder
        if name in self._tables.found_stale:
            return
        others = self._joined.with_only_columns(c.embedder, c.dimensions).limit(_SAMPLE).subquery()
        differs = others.c.embedder.not_in(self._names) | (others.c.dimensions != self._size)
        differs &= others.c.dimensions > 0  # 0 marks a text that was refused
        if other := self._connection.execute(select(others).where(differs).limit(1)).first():
            self._tables.found_stale.add(name)
            log.warning(
                "%s holds vectors of %s (%d dimensions), but the embedder is now %s (%d). Their "
                "texts are found by words alone until you run `sa-agent reindex`.",
                *(self._vectors.name, *other, name, self._size),
            )
