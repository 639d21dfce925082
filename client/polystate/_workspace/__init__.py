"""Making a root module's folder ready for a run: the backend, stand-ins, exports and `init`.

Private. It writes only .polystate/ and the generated files, and never calls the coordinator.
"""
