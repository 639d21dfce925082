"""The decisions: who may claim what, who waits for whom, what a change costs, and what may be pruned.

Each is a pure function or a table, with a table test. May import `state` and the types that go over the wire.
"""
