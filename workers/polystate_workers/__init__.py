"""Background jobs and their schedule.

A job is a row in the database, and the queue carries only its id. Every job can be repeated. Jobs work
through the coordinator's services and records. They never run Terraform, and call out only to the storage
and to webhooks. `polystate_coordinator.queues` names the two functions by which the coordinator gets here.
"""
