"""HTTP exchanges: with the coordinator, and with a CI host for a job's identity.

Private. Only `polystate.coordinator` knows the routes.
"""
