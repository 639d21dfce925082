"""A run from its request to its end: its permit, its plan, its writes, and recovering a kept write.

May import access, history, ownership and base.
"""
