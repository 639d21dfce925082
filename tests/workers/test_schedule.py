from datetime import timedelta

from sqlalchemy import update

from polystate_coordinator.records import Job, Schedule, now


def test_schedule_goes_on_after_the_clock_was_a_day_fast(prod):
    prod.run_schedule()
    waiting = prod.coordinator.api.request_sweep("prod")
    tomorrow = now() + timedelta(days=1)
    with prod.stack.database.write() as db:
        db.execute(update(Schedule).values(last_at=tomorrow))
        db.execute(update(Job).values(due_at=tomorrow, dispatched_at=tomorrow))

    prod.run_schedule()

    jobs = list(prod.coordinator.api.jobs())
    assert [job.name for job in jobs].count("retention") == 2
    assert {job.status for job in jobs} == {"done"}
    assert waiting.id in [job.id for job in jobs]
