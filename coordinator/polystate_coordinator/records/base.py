"""Column types that behave alike on SQLite and PostgreSQL."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    ColumnElement,
    DateTime,
    Dialect,
    ForeignKey,
    Integer,
    MetaData,
    Text,
    TypeDecorator,
    and_,
    cast,
    func,
    literal_column,
)
from sqlalchemy.orm import DeclarativeBase, mapped_column
from sqlalchemy.sql import operators
from sqlalchemy.sql.operators import OperatorType

from polystate_coordinator.records.clock import now
from polystate_core.listings import ConflictKind
from polystate_core.wire import Mode, RunStatus

_INDEXED_CHARACTERS = 500


class Instant(TypeDecorator[datetime]):
    """Stored as UTC without a zone, because SQLite keeps none."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def start_of(column: Any) -> ColumnElement[str]:
    """What is indexed of a `LongText`. PostgreSQL's indexes take about 2,700 bytes."""
    return func.substr(column, literal_column("1"), literal_column(str(_INDEXED_CHARACTERS)))


def names_any(column: Any, projects: Iterable[str]) -> ColumnElement[bool]:
    """Whether a JSON column holds one of these names, which need no escapes there.

    The two databases share no JSON operators, and SQLite's LIKE ignores case.
    """
    return cast(column, Text).regexp_match(f'"({"|".join(map(re.escape, projects))})"')


class LongText(TypeDecorator[str]):
    """An address or a name of any length. A test for equality also tests its start, and so finds the index."""

    impl = Text
    cache_ok = True

    class Comparator(TypeDecorator.Comparator[str]):
        def operate(self, op: OperatorType, *other: Any, **options: Any) -> ColumnElement[Any]:
            whole = super().operate(op, *other, **options)
            if op is operators.eq and isinstance(other[0], str):
                return and_(start_of(self.expr) == other[0][:_INDEXED_CHARACTERS], whole)
            if op is operators.in_op:
                return and_(start_of(self.expr).in_([each[:_INDEXED_CHARACTERS] for each in other[0]]), whole)
            return whole

    comparator_factory = Comparator


# SQLite numbers rows by itself only in a column named exactly INTEGER.
_WHOLE = BigInteger().with_variant(Integer(), "sqlite")

Id = Annotated[int, mapped_column(_WHOLE, primary_key=True)]
StateId = Annotated[int, mapped_column(_WHOLE, ForeignKey("states.id"))]
ProjectId = Annotated[int, mapped_column(_WHOLE, ForeignKey("projects.id"))]
Long = Annotated[str, mapped_column(LongText)]
Created = Annotated[datetime, mapped_column(Instant, default=now)]


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        int: _WHOLE,
        str: Text,
        ConflictKind: Text,
        Mode: Text,
        RunStatus: Text,
        datetime: Instant,
        list[str]: JSON(none_as_null=True),
        dict[str, str]: JSON(none_as_null=True),
        dict[str, int]: JSON(none_as_null=True),
        dict[str, list[str]]: JSON(none_as_null=True),
        list[dict[str, str]]: JSON(none_as_null=True),
    }
