"""One run, from opening it to finishing it: planning, the guard, applying and errored.tfstate.

Private. May import the other private packages, `Coordinator`, and the manifest, options and results.
"""
