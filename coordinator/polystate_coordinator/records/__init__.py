"""The coordinator's records: tables, and the database that holds them. It calls no service and no storage."""

from polystate_coordinator.records.base import Base
from polystate_coordinator.records.clock import now
from polystate_coordinator.records.drift import Drift, DriftCheck
from polystate_coordinator.records.history import Conflict, Event, Mention, Revision, UnstoredPatch, Version
from polystate_coordinator.records.jobs import Job, Schedule
from polystate_coordinator.records.logins import Binding, FailedLogin, SignIn, Token
from polystate_coordinator.records.ownership import (
    Claim,
    Forgotten,
    Offer,
    Output,
    Project,
    Reliance,
    Share,
    Sighting,
    State,
    Tombstone,
)
from polystate_coordinator.records.processes import Process, Tally
from polystate_coordinator.records.runs import Plan, Proposal, Run, Upload
from polystate_coordinator.records.webhooks import Webhook

__all__ = [
    "Base",
    "Binding",
    "Claim",
    "Conflict",
    "Drift",
    "DriftCheck",
    "Event",
    "FailedLogin",
    "Forgotten",
    "Job",
    "Mention",
    "Offer",
    "Output",
    "Plan",
    "Process",
    "Project",
    "Proposal",
    "Reliance",
    "Revision",
    "Run",
    "Schedule",
    "Share",
    "Sighting",
    "SignIn",
    "State",
    "Tally",
    "Token",
    "Tombstone",
    "UnstoredPatch",
    "Upload",
    "Version",
    "Webhook",
    "now",
]
