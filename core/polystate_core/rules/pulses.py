"""When a run's silence may be the service's own fault, judged by the coordinators' pulses."""

from collections.abc import Collection
from datetime import datetime

# A client may hang on a coordinator that has stopped for two leases (120 s by default), and then needs a third.
_LEASES_OF_DOUBT = 3


def period(lease: float) -> float:
    return min(1.0, lease / 8)


def is_fresh(pulse: datetime | None, now: datetime, lease: float) -> bool:
    """A shorter gap fits into a lease beside the pause between heartbeats. A clock can also be set back."""
    return pulse is not None and abs((now - pulse).total_seconds()) <= lease / 2


def are_trusted(pulses: Collection[datetime], now: datetime, lease: float) -> bool:
    """Whether every heartbeat that was sent has been recorded. With no pulse on record, there is no doubt."""
    late = [pulse for pulse in pulses if not is_fresh(pulse, now, lease)]
    if pulses and len(late) == len(pulses):
        return False
    return not any(0 < (now - pulse).total_seconds() <= _LEASES_OF_DOUBT * lease for pulse in late)
