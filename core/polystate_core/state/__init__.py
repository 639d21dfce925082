"""State files: their entries, the objects in them, patches between them, and a run's slice.

Entries keep the bytes that they arrived in. Imports no rule.
"""
