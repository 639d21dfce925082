"""Adding to the running totals that the metrics show."""

from collections.abc import Mapping

from sqlalchemy import text
from sqlalchemy.orm import Session

BOUNDS = {
    "lock_wait": (0.1, 1, 5, 15, 60, 300, 900),
    "commit": (0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30),
}
SUM, ABOVE = "sum", "+Inf"


def add(db: Session, name: str, state: str, amounts: Mapping[str, float]) -> None:
    """By label. It is one statement, in one order, so two that meet cannot deadlock."""
    values: dict[str, object] = {"name": name, "state": state}
    rows = []
    for place, label in enumerate(sorted(amounts)):
        values |= {f"label{place}": label, f"amount{place}": amounts[label]}
        rows.append(f"(:name, :state, :label{place}, :amount{place})")
    if rows:
        statement = (
            f"INSERT INTO tallies (name, state, label, amount) VALUES {', '.join(rows)} "
            "ON CONFLICT (name, state, label) DO UPDATE SET amount = tallies.amount + excluded.amount"
        )
        db.execute(text(statement), values)


def observe(db: Session, name: str, state: str, seconds: float) -> None:
    bucket = next((str(bound) for bound in BOUNDS[name] if seconds <= bound), ABOVE)
    add(db, name, state, {bucket: 1, SUM: seconds})
