"""Who is calling: tokens, CI logins and console sign-ins.

It never reads a state's values. May import history, ownership and base.
"""
