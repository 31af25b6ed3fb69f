"""A class's ``sees``, ``reads``, ``mask`` and ``generated``, checked against its mappers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from sqlalchemy import Column
from sqlalchemy.orm import Mapper

from ...core.spec import Spec
from .named import NamedColumns
from .reads import readers_of
from .sees import Seen


class RowOptions:
    """``private`` gives a mapper's attributes that hold a conversation."""

    def __init__(
        self, mapper: Mapper[Any], spec: Spec, private: Callable[[Mapper[Any]], Collection[str]]
    ) -> None:
        self._mapper, self._name = mapper, spec.name
        self.seen = Seen(mapper, spec.config.sees, private)
        self.readers = readers_of(mapper, spec.config.reads or {}, private)
        self.masked = NamedColumns(mapper, spec.config.mask, f"The mask of {spec.name}")
        self.masked.add_references(mapper)
        counted = (each for each in mapper.registry.mappers if each.version_id_generator)
        columns = (each.version_id_col for each in counted)
        self.versions = {(c.table.fullname, c.name) for c in columns if isinstance(c, Column)}
        for method, options in spec.methods.items():
            self.generated(options.generated, f"the tool {options.name or method}")

    def generated(self, columns: Sequence[Any], of: str = "a tool") -> NamedColumns:
        return NamedColumns(self._mapper, columns, f"The generated of {of} of {self._name}")
