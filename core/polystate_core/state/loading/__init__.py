"""Whether Terraform and OpenTofu would load a state. One entry that they refuse closes the whole file to them.

A file passes if the newest release of both loads it. tests/core/state/test_loading.py holds the checks against
the real binaries, and lists where they differ on purpose.
"""
