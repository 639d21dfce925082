"""Background jobs and their schedule.

A job is a row in the database, and the queue carries only its id. Every job can be repeated, and none
calls Terraform or a cloud's API other than the storage's.
"""
