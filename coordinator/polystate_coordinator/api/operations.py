"""Routes on the service itself: health, metrics, the audit trail, jobs and webhooks."""

import msgspec
from flask import Response, current_app

from polystate_coordinator.api import openapi
from polystate_coordinator.api.roles import Allowed
from polystate_coordinator.api.routing import Call, Routes
from polystate_coordinator.services.access import revocations
from polystate_coordinator.services.admin import checks, metrics
from polystate_coordinator.services.base import audit, jobs, webhooks
from polystate_core.listings import CheckRow, EventRow, JobFilter, JobRow
from polystate_core.webhooks import IssuedWebhook, NewWebhook, WebhookRow

routes = Routes()


class Health(msgspec.Struct):
    status: str = "ok"


@routes.add("GET", "/livez", Allowed.ANYONE)
def liveness(call: Call) -> Health:
    """Answer while the process serves requests."""
    return Health()


@routes.add("GET", "/healthz", Allowed.ANYONE)
def readiness(call: Call) -> Health:
    """Answer while the database and the storage can be read and written. No run needs Redis."""
    call.stack.check_ready()
    return Health()


@routes.add("GET", "/v1/openapi.json", Allowed.ANYONE)
def describe_api(call: Call) -> bytes:
    """Read this document."""
    return msgspec.json.encode(openapi.document(current_app.extensions["polystate routes"]))


@routes.add("GET", "/metrics", Allowed.AUDITOR)
def read_metrics(call: Call) -> Response:
    """Read the Prometheus metrics of the whole deployment."""
    return Response(metrics.render(call.stack), content_type="text/plain; version=0.0.4; charset=utf-8")


@routes.add("GET", "/v1/check", Allowed.ADMIN)
def check_service(call: Call) -> list[CheckRow]:
    """Try all that the service depends on."""
    return checks.run_all(call.stack)


@routes.add("GET", "/v1/audit", Allowed.AUDITOR)
def search_audit(call: Call, asked: audit.Search) -> list[EventRow]:
    """Search the audit trail, newest first."""
    return audit.search(call.stack, asked)


@routes.add("GET", "/v1/jobs", Allowed.AUDITOR)
def list_jobs(call: Call, asked: JobFilter) -> list[JobRow]:
    """List background jobs, newest first."""
    return jobs.listing(call.stack, asked)


@routes.add("GET", "/v1/jobs/{number}", Allowed.AUDITOR)
def read_job(call: Call, number: int) -> JobRow:
    """Show one job, with its result."""
    return jobs.get(call.stack, number)


@routes.add("POST", "/v1/jobs/{number}/retry", Allowed.ADMIN)
def retry_job(call: Call, number: int) -> JobRow:
    """Try a failing job again now."""
    return jobs.retry(call.stack, call.actor, number)


@routes.add("POST", "/v1/jobs/{number}/dismiss", Allowed.ADMIN)
def dismiss_job(call: Call, number: int) -> JobRow:
    """Give a failing job up."""
    return jobs.dismiss(call.stack, call.actor, number)


@routes.add("GET", "/v1/webhooks", Allowed.AUDITOR)
def list_webhooks(call: Call) -> list[WebhookRow]:
    """List the webhooks, without their secrets and paths."""
    return webhooks.listing(call.stack)


@routes.add("POST", "/v1/webhooks", Allowed.ADMIN)
def add_webhook(call: Call, asked: NewWebhook) -> IssuedWebhook:
    """Have events sent to an address."""
    return webhooks.add(call.stack, call.actor, asked)


@routes.add("DELETE", "/v1/webhooks/{number}", Allowed.ADMIN)
def remove_webhook(call: Call, number: int) -> WebhookRow:
    """Stop sending events to an address."""
    row = webhooks.remove(call.stack, call.actor, number)
    revocations.mark(call.stack, [row])
    return row
