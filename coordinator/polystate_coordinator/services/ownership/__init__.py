"""The records of who owns, shares and locks what, their conflicts, and the gate that judges changes to them.

It reads a state's contents and never changes them. May import base.
"""
