"""What people ask for outside a run: changes of ownership, restores, sweeps, and the views of a state.

The top layer: it may import every other package of services.
"""
