"""Waits that ran into their bound. Each is logged, and counted until the process's next pulse."""

import logging

from polystate_coordinator.tallies import Tallies
from polystate_core.errors import Unavailable

log = logging.getLogger(__name__)

TIMEOUTS = Tallies()


class TimedOut(Unavailable):
    """A wait reached its bound."""


def ran_out(part: str, message: str, remedy: str = "Try again.") -> TimedOut:
    """`part` is what was waited for: database, mutex, storage, socket, issuer or webhook."""
    log.warning("%s", message, extra={"fields": {"timeout": part}})
    TIMEOUTS.add("timeouts", label=part)
    return TimedOut(message, remedy)
