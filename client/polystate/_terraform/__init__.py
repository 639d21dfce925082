"""Finding the Terraform or OpenTofu binary and running it: its output, its signals and its end.

Private. It knows nothing of projects or the coordinator.
"""
