"""The coordinator names the workers' code in strings, which no type checker follows."""

import pkgutil
from typing import get_args

from rq.utils import import_attribute

from polystate_coordinator import queues
from polystate_workers import attempts, jobs, local


def test_both_names_lead_to_the_workers_functions():
    assert import_attribute(queues.PERFORM_JOB) is jobs.perform_queued
    assert pkgutil.resolve_name(queues.START_JOB_THREAD) is local.start


def test_jobs_queued_before_an_upgrade_are_still_found():
    assert queues.QUEUE == "polystate"
    assert import_attribute("polystate_workers.jobs.perform_queued") is jobs.perform_queued


def test_workers_define_exactly_the_jobs_that_can_be_asked_for():
    assert set(attempts.JOBS) == set(get_args(queues.JobName))
