"""The coordinator's HTTP API, as typed calls."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self, TypeVar, Unpack, overload

import msgspec

from polystate import _credentials
from polystate._http import ci_identity
from polystate._http.transport import Exchange, Transport
from polystate.filters import AuditFilters, HistoryFilters, JobFilters, RunFilters
from polystate_core import listings as rows
from polystate_core.errors import Invalid, NotFound, Refused, Unauthenticated
from polystate_core.findings import Report
from polystate_core.logins import BindingRow, LoggedIn, Login, NewBinding
from polystate_core.protocol import lowered, needs_newer
from polystate_core.rules.pending import in_order
from polystate_core.webhooks import IssuedWebhook, NewWebhook, WebhookRow
from polystate_core.wire import Changes, RunRequest, checked_name, checked_pattern

DEFAULT_URL = "http://127.0.0.1:8470"

T = TypeVar("T")
Query = Mapping[str, object] | msgspec.Struct

# The client picks a run's id and credential, so each of a run's calls can be repeated.
_OF_A_RUN = re.compile(r"/v1/runs/.+|/v1/states/[^/]+/projects/[^/]+/runs(/[^/]+/errored)?")
_PAGE_ROWS = 2000


class Coordinator:
    """Every call has timeouts and retries, and fails with one of polystate's own exceptions."""

    def __init__(self, url: str, token: str) -> None:
        self._transport = Transport(url)
        self._token = _checked_token(token, "Set POLYSTATE_TOKEN to the token alone.")
        self._uses_stored = False
        self._logs_in_to: tuple[str | None, str | None] | None = None
        self._login_ends = 0.0
        self._barred = ""

    @classmethod
    def from_env(
        cls,
        state: str | None = None,
        project: str | None = None,
        *,
        url: str | None = None,
        token: str | None = None,
    ) -> Self:
        """The coordinator at POLYSTATE_URL.

        With no POLYSTATE_TOKEN, a CI job logs in to `project`. Anybody else has the token of `polystate login`.
        """
        url = url or os.environ.get("POLYSTATE_URL", "").strip() or DEFAULT_URL
        coordinator = cls(url, token or os.environ.get("POLYSTATE_TOKEN", ""))
        if not coordinator._token and ci_identity.is_available():
            coordinator._logs_in_to = state, project
        coordinator._uses_stored = not (coordinator._token or coordinator._logs_in_to)
        return coordinator

    def _own_token(self) -> str:
        if self._logs_in_to and time.monotonic() >= self._login_ends:
            asked = Login(ci_identity.id_token(), *self._logs_in_to)
            login = self.call("POST", "/v1/login", asked, reply=LoggedIn, token="")
            self._token, self._barred = login.token, login.note
            self._login_ends = time.monotonic() + login.expires_in / 2
        if (
            self._uses_stored and not self._token
        ):  # only now, so that a damaged file stops nothing that is offline
            self._token = _checked_token(_credentials.token_for(self.url), "Run `polystate login` again.")
        return self._token

    @property
    def url(self) -> str:
        return self._transport.url

    @property
    def protocol(self) -> int:
        """As of its last answer."""
        return self._transport.protocol

    def close(self) -> None:
        self._transport.close()

    @overload
    def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        reply: type[T],
        query: Query | None = None,
        token: str | None = None,
        data: bytes | None = None,
    ) -> T: ...

    @overload
    def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Query | None = None,
        token: str | None = None,
        data: bytes | None = None,
    ) -> bytes: ...

    def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        reply: type[Any] = bytes,
        query: Query | None = None,
        token: str | None = None,
        data: bytes | None = None,
    ) -> Any:
        """Send `body` as JSON, or `data` as it is. With no `reply` type, the answer comes back as bytes."""
        of_a_run = bool(_OF_A_RUN.fullmatch(path))
        exchange = Exchange(
            method,
            path,
            token=self._own_token() if token is None else token,
            query=_parameters(query),
            content=data,
            repeatable=of_a_run or method == "GET" or path == "/v1/login",
            patient=of_a_run,
        )
        try:
            content = self._transport.send(exchange) if body is None else self._send(exchange, body)
        except Invalid:
            if "run" in exchange.query and self.protocol < 2:
                raise needs_newer("Searching by run") from None
            raise
        except Unauthenticated as failure:
            if token is not None or not self._uses_stored:
                raise
            advice = (
                f"It is the one that is stored for {self.url}. Ask an admin for a new one, and run: polystate login"
                if self._token
                else f"None is stored for {self.url}. Run `polystate login`.\n{failure.remedy}"
            )
            raise Unauthenticated(failure.message, advice) from None
        except Refused as refusal:
            if self._barred and _needs_apply_role(path, body):
                raise Refused(
                    refusal.message, f"{refusal.remedy}\nThis CI job may only plan: {self._barred}."
                ) from None
            raise
        return content if reply is bytes else self._transport.decoded(content, reply)

    def _send(self, exchange: Exchange, body: object) -> bytes:
        """A coordinator refuses a field that it does not know, and changes nothing. It is asked again without."""
        try:
            return self._transport.send(replace(exchange, content=_encoded(body)))
        except Invalid:
            if (simpler := lowered(body, self.protocol)) == body:
                raise
        return self._transport.send(replace(exchange, content=_encoded(simpler)))

    def _pages(self, path: str, row: type[T], cursor: str, limit: int | None, query: Query) -> Iterator[T]:
        """Newest first, fetched a page at a time as the caller reads on."""
        page_type: Any = list[row]  # type: ignore[valid-type]
        asked = _parameters(query)
        while limit is None or limit > 0:
            size = min(limit or _PAGE_ROWS, _PAGE_ROWS)
            page = self.call("GET", path, reply=page_type, query={**asked, "limit": size})
            yield from page
            if len(page) < size:
                return
            asked["before"] = str(getattr(page[-1], cursor))
            limit = limit and limit - size

    @contextmanager
    def _since(self, protocol: int, feature: str) -> Iterator[None]:
        """Around a route that older coordinators lack."""
        try:
            yield
        except NotFound:
            if self.protocol < protocol:
                raise needs_newer(feature) from None
            raise

    def check(self) -> list[rows.CheckRow]:
        """Tries all that the service depends on."""
        with self._since(2, "`admin check`"):
            return self.call("GET", "/v1/check", reply=list[rows.CheckRow])

    def identity(self) -> rows.Identity:
        return self.call("GET", "/v1/identity", reply=rows.Identity)

    def owners(self, state: str, address: str | None = None) -> list[rows.OwnerRow]:
        return self.call(
            "GET", f"{state_path(state)}/owners", reply=list[rows.OwnerRow], query={"address": address}
        )

    def projects(self, state: str, *, pending: bool = False) -> list[rows.ProjectRow]:
        """With `pending`, those that need a plan, in the order in which to apply them."""
        found = self.call("GET", f"{state_path(state)}/projects", reply=list[rows.ProjectRow])
        if not pending:
            return found
        lacks_owners = {at for row in found for at in row.uses} - {at for row in found for at in row.claims}
        return in_order(found, self.owners(state) if lacks_owners else [])

    def drift(self, state: str) -> list[rows.DriftRow]:
        with self._since(2, "The listing of drift"):
            return self.call("GET", f"{state_path(state)}/drift", reply=list[rows.DriftRow])

    def leftovers(self, state: str) -> list[rows.LeftoverRow]:
        return self.call("GET", f"{state_path(state)}/leftovers", reply=list[rows.LeftoverRow])

    def conflicts(self, state: str, *, status: str = "open") -> list[rows.ConflictRow]:
        return list(
            self._pages(f"{state_path(state)}/conflicts", rows.ConflictRow, "id", None, {"status": status})
        )

    def runs(
        self, state: str, *, limit: int | None = 100, **filters: Unpack[RunFilters]
    ) -> Iterator[rows.RunRow]:
        return self._pages(f"{state_path(state)}/runs", rows.RunRow, "number", limit, filters)

    def history(
        self, state: str, *, limit: int | None = 100, **filters: Unpack[HistoryFilters]
    ) -> Iterator[rows.VersionRow]:
        return self._pages(f"{state_path(state)}/history", rows.VersionRow, "version", limit, filters)

    def audit(self, *, limit: int | None = 100, **filters: Unpack[AuditFilters]) -> Iterator[rows.EventRow]:
        return self._pages("/v1/audit", rows.EventRow, "id", limit, filters)

    def jobs(self, *, limit: int | None = 100, **filters: Unpack[JobFilters]) -> Iterator[rows.JobRow]:
        return map(_with_outcome, self._pages("/v1/jobs", rows.JobRow, "id", limit, filters))

    def job(self, job_id: int) -> rows.JobRow:
        return _with_outcome(self.call("GET", f"/v1/jobs/{job_id}", reply=rows.JobRow))

    def retry_job(self, job_id: int) -> rows.JobRow:
        with self._since(2, "Retrying a job"):
            return self.call("POST", f"/v1/jobs/{job_id}/retry", reply=rows.JobRow)

    def dismiss_job(self, job_id: int) -> rows.JobRow:
        with self._since(2, "Dismissing a job"):
            return _with_outcome(self.call("POST", f"/v1/jobs/{job_id}/dismiss", reply=rows.JobRow))

    def states(self) -> list[rows.StateRow]:
        return self.call("GET", "/v1/states", reply=list[rows.StateRow])

    def create_state(self, asked: rows.NewState) -> rows.StateRow:
        checked_name("state", asked.name)
        return self.call("POST", "/v1/states", asked, reply=rows.StateRow)

    def import_state(self, state: str, data: bytes) -> rows.StateRow:
        return self.call("PUT", f"{state_path(state)}/file", data=data, reply=rows.StateRow)

    def pull_state(self, state: str) -> bytes:
        content = self.call("GET", f"{state_path(state)}/file")
        if not re.match(rb"\s*\{", content):
            raise self._transport.foreign("the answer is no state file")
        return content

    def rebuild_state(self, state: str) -> Changes:
        return self.call("POST", f"{state_path(state)}/rebuild", reply=Changes)

    def mend_state(self, state: str, asked: rows.Mending) -> Changes:
        with self._since(2, "`admin state mend`"):
            return self.call("POST", f"{state_path(state)}/mend", asked, reply=Changes)

    def finish_adoption(self, state: str) -> rows.StateRow:
        return self.call("POST", f"{state_path(state)}/finish-adoption", reply=rows.StateRow)

    def set_state(self, state: str, *, waits_for_put: bool) -> rows.StateRow:
        try:
            return self.call(
                "POST", f"{state_path(state)}/settings", rows.StateChange(waits_for_put), reply=rows.StateRow
            )
        except NotFound:
            if self.protocol < 2:
                raise needs_newer("`admin state set`") from None
            raise

    def tokens(self) -> list[rows.TokenRow]:
        return self.call("GET", "/v1/tokens", reply=list[rows.TokenRow])

    def create_token(self, asked: rows.NewToken) -> rows.IssuedToken:
        _optional_names(state=asked.state, project=asked.project)
        for noun, texts in (("state", asked.states), ("project", asked.projects)):
            for text in texts:
                checked_pattern(noun, text)
        return self.call("POST", "/v1/tokens", asked, reply=rows.IssuedToken)

    def revoke_token(self, token_id: str) -> rows.TokenRow:
        return self.call("DELETE", f"/v1/tokens/{_id('token', token_id)}", reply=rows.TokenRow)

    def revoke_tokens(self, name: str) -> list[rows.TokenRow]:
        """All that bear this name. Returns those that were not revoked before."""
        with self._since(2, "Revoking by name"):
            return self.call("POST", "/v1/revocations", rows.Revocation(name), reply=list[rows.TokenRow])

    def assign(self, state: str, asked: rows.Assignment) -> Changes:
        checked_name("project", asked.project)
        return self.call("POST", f"{state_path(state)}/assign", asked, reply=Changes)

    def forget(self, state: str, asked: rows.Forgetting) -> Changes:
        return self.call("POST", f"{state_path(state)}/forget", asked, reply=Changes)

    def retire(self, state: str, project: str, asked: rows.Retirement) -> Changes:
        _optional_names(project=asked.to)
        return self.call("POST", f"{project_path(state, project)}/retire", asked, reply=Changes)

    def resolve(self, state: str, conflict_id: int, note: str = "") -> rows.ConflictRow:
        path = f"{state_path(state)}/conflicts/{conflict_id}/resolve"
        return self.call("POST", path, rows.Resolution(note), reply=rows.ConflictRow)

    def unlock(self, state: str, run: str) -> rows.RunRow:
        return self.call("POST", f"{state_path(state)}/runs/{run_id(run)}/unlock", reply=rows.RunRow)

    def preview_sweep(self, state: str) -> rows.Sweep:
        return self.call("GET", f"{state_path(state)}/sweep", reply=rows.Sweep)

    def request_sweep(self, state: str) -> rows.JobRow:
        return self.call("POST", f"{state_path(state)}/sweep", reply=rows.JobRow)

    def restore(self, state: str, asked: rows.Restore) -> Changes:
        _optional_names(project=asked.project)
        return self.call("POST", f"{state_path(state)}/restore", asked, reply=Changes)

    def examine(self, state: str) -> Report:
        return self.call("GET", f"{state_path(state)}/doctor", reply=Report)

    def bindings(self) -> list[BindingRow]:
        return self.call("GET", "/v1/bindings", reply=list[BindingRow])

    def bind(self, asked: NewBinding) -> BindingRow:
        _optional_names(state=asked.state, project=asked.project)
        return self.call("POST", "/v1/bindings", asked, reply=BindingRow)

    def unbind(self, binding_id: int) -> BindingRow:
        return self.call("DELETE", f"/v1/bindings/{binding_id}", reply=BindingRow)

    def webhooks(self) -> list[WebhookRow]:
        return self.call("GET", "/v1/webhooks", reply=list[WebhookRow])

    def add_webhook(self, asked: NewWebhook) -> IssuedWebhook:
        return self.call("POST", "/v1/webhooks", asked, reply=IssuedWebhook)

    def remove_webhook(self, webhook_id: int) -> WebhookRow:
        return self.call("DELETE", f"/v1/webhooks/{webhook_id}", reply=WebhookRow)


def _checked_token(text: str, remedy: str) -> str:
    token = text.strip().removeprefix("\ufeff").strip()
    if not re.fullmatch(r"[ -~]*", token):
        raise Unauthenticated("The token holds a line break or another character that no token has.", remedy)
    return token


def _with_outcome(job: rows.JobRow) -> rows.JobRow:
    return msgspec.structs.replace(job, status=job.outcome)


def _needs_apply_role(path: str, body: object) -> bool:
    if isinstance(body, RunRequest):
        return body.mode in ("apply", "edit")
    return bool(re.fullmatch(r"/v1/states/[^/]+/projects/[^/]+/(register|release|runs/.+)", path))


def run_id(text: str) -> str:
    return _id("run", text)


def state_path(state: str) -> str:
    return f"/v1/states/{checked_name('state', state)}"


def project_path(state: str, project: str) -> str:
    return f"{state_path(state)}/projects/{checked_name('project', project)}"


def _optional_names(**names: str | None) -> None:
    for noun, text in names.items():
        if text is not None:
            checked_name(noun, text)


def _id(noun: str, text: str) -> str:
    # The text is not repeated: people paste the token where its id belongs.
    if not re.fullmatch(r"[0-9a-f]{1,32}", text):
        listing = "runs" if noun == "run" else "admin token list"
        raise Invalid(f"That is not a {noun}'s id.", f"`polystate {listing}` shows the ids.")
    return text


def _encoded(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        raise Invalid("An argument is not valid UTF-8 text.", "Nothing was sent.") from None


def _parameters(query: Query | None) -> dict[str, str]:
    given = msgspec.json.decode(_encoded(query or {}))
    return {
        name: value if isinstance(value, str) else _encoded(value).decode()
        for name, value in given.items()
        if value is not None
    }
