"""Importing these modules registers their steps."""

from tests.explorer.steps import advice, backups, edits, failures, outputs, ownership, runs, states

__all__ = ["advice", "backups", "edits", "failures", "outputs", "ownership", "runs", "states"]
