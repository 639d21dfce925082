"""Reading Terraform code, without evaluating any of it.

Private. It changes no file of the user's, starts no process and never calls the coordinator.
"""
