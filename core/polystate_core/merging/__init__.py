"""Combining two histories of a project's part: restore, recovery, push and outside writes.

Each returns the changes to make, and makes none. May import `rules` and `state`.
"""
