"""Examining and mending any state file, however old or damaged.

It reads files that `state` refuses, so it has a reader of its own. Nothing else in the core imports it.
"""
