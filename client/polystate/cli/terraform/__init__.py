"""Terraform's own commands and flags, for one project. They parse and print, and call `Project`."""
