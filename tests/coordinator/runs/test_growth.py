"""What must not grow with others' records or with the past, and what is refused before it is read."""

from datetime import timedelta

import pytest
from sqlalchemy import event, insert, select, update

from polystate_coordinator.records import Run, Tombstone, now
from polystate_coordinator.services.admin import metrics
from polystate_coordinator.services.history import retention
from polystate_core.errors import Refused, TooMany


def test_run_reads_no_tombstone_of_another_root(prod):
    rows = [{"address": f"module.x{n}", "root": f"module.x{n}", "project": "other"} for n in range(50)]
    rows += [{"address": "module.placed_by_release_1", "root": "", "project": "other"}]
    with prod.stack.database.write() as db:
        db.execute(insert(Tombstone), [row | {"state_id": prod.id} for row in rows])
    a, loaded = prod.project("a"), []
    a.apply({"module.a": "1"})

    def note(row, _):
        loaded.append(row.root)

    event.listen(Tombstone, "load", note)
    a.apply({"module.a": "2", "module.b": "1"})
    event.remove(Tombstone, "load", note)

    assert set(loaded) == {""}
    for address in ("module.x7", "module.placed_by_release_1"):
        with pytest.raises(Refused, match=address):
            a.open(["module.a", address])


def test_old_runs_expire_but_not_those_that_are_needed_nor_their_count(make_prod):
    prod = make_prod(POLYSTATE_RETENTION_SECONDS=0)
    a = prod.project("a")
    a.apply({"module.a": "1"})
    a.read()
    failed = a.open(["module.a"])
    failed.finish("failed")
    newest, running = a.apply({"module.a": "2"}), a.open(mode="read")
    with prod.stack.database.write() as db:
        db.execute(update(Run).where(Run.ended_at.is_not(None)).values(ended_at=now() - timedelta(days=2)))

    retention.expire(prod.stack, prod.id)

    with prod.stack.database.read() as db:
        assert set(db.scalars(select(Run.id))) == {failed.id, newest.id, running.id}
    assert b'polystate_runs_total{state="prod",status="done"} 3' in metrics.render(prod.stack)


def test_too_many_addresses_are_refused_before_any_is_read(make_prod):
    a = make_prod(POLYSTATE_MAX_CLAIMS=5, POLYSTATE_MAX_ADDRESSES=20).project("a")
    unreadable = [f"not an address {number}" for number in range(21)]

    with pytest.raises(TooMany, match="6 claims"):
        a.register(unreadable[:6])
    with pytest.raises(TooMany, match="6 claims"):
        a.open([], owns=unreadable[:6])
    with pytest.raises(TooMany, match="POLYSTATE_MAX_ADDRESSES"):
        a.open([], removed=unreadable)
    with pytest.raises(TooMany, match="POLYSTATE_MAX_ADDRESSES"):
        a.open(["module.a"]).record(forgets=unreadable)
