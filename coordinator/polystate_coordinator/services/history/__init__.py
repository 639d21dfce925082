"""A state's versions, and the shared file that follows them.

Only this package records a version or puts the shared file. May import ownership and base.
"""
