"""What every service needs: transactions, a state's contents, the audit trail, webhooks and jobs.

The bottom layer: it imports no other package of services.
"""
