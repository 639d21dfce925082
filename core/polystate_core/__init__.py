"""Terraform's nouns and polystate's rules, as pure functions of plain values.

Nothing here does I/O or reads a clock. Addresses are parsed once into immutable values and
compared by one containment rule. State entries are carried as the bytes they arrived in.
"""
