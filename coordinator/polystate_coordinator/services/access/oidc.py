"""CI logins: binding a repo to a project, and exchanging a job's ID token for one of ours."""

from collections.abc import Sequence
from typing import Any

import jwt
import msgspec
from sqlalchemy import select

from polystate_coordinator import issuers
from polystate_coordinator.records import Binding, Token
from polystate_coordinator.services.access import access
from polystate_coordinator.services.base import audit
from polystate_coordinator.services.base.transactions import changing
from polystate_coordinator.services.history import states
from polystate_coordinator.services.ownership import projects
from polystate_coordinator.stack import Stack
from polystate_core import logins
from polystate_core.errors import NotFound, Refused
from polystate_core.listings import NewToken
from polystate_core.logins import BindingRow, LoggedIn, Login, NewBinding

_TOKEN_SECONDS = 3600
_CLOCK_SKEW = 60


def bind(stack: Stack, actor: str, asked: NewBinding) -> BindingRow:
    issuer = issuers.checked_url(asked.issuer or logins.DEFAULT_ISSUERS[asked.provider])
    same = {"state": asked.state, "project": asked.project, "issuer": issuer, "repo_id": asked.repo_id}
    with changing(stack, states.find(stack, asked.state), actor) as txn:
        projects.ensure(txn, asked.project).retired = False
        binding = txn.db.scalars(select(Binding).filter_by(**same)).first() or Binding(**same)
        binding.provider, binding.audience = asked.provider, asked.audience
        binding.apply_branches = [branch.removeprefix("refs/heads/") for branch in asked.apply_branches]
        txn.db.add(binding)
        txn.db.flush()
        detail = (
            f"Repo {asked.repo_id} at {issuer}; may apply: {', '.join(binding.apply_branches) or 'none'}."
        )
        txn.audit("binding.set", detail, project=asked.project)
        return _row(binding)


def listing(stack: Stack) -> list[BindingRow]:
    with stack.database.read() as db:
        return [_row(binding) for binding in db.scalars(select(Binding).order_by(Binding.id))]


def unbind(stack: Stack, actor: str, binding_id: int) -> BindingRow:
    with stack.database.write() as db:
        binding = db.get(Binding, binding_id)
        if binding is None:
            raise NotFound(f"There is no binding {binding_id}.", "`polystate admin oidc list` shows them.")
        access.revoke_where(db, actor, Token.binding_id == binding_id)
        db.delete(binding)
        detail = f"Repo {binding.repo_id} at {binding.issuer}."
        audit.record(db, "binding.removed", actor, detail, state=binding.state, project=binding.project)
    access.end_revoked_runs(stack, actor)
    return _row(binding)


def _row(binding: Binding) -> BindingRow:
    return msgspec.convert(binding, BindingRow, from_attributes=True)


def log_in(stack: Stack, asked: Login, source: str) -> LoggedIn:
    try:
        bindings, claims = _verified(stack, asked.id_token)
    except jwt.PyJWTError as problem:
        reason = "".join(filter(str.isprintable, str(problem)))[:200]
        remedy = (
            "An admin binds the repo with `polystate admin oidc bind`, with the same issuer and audience."
        )
        access.reject(stack, source, f"The job's ID token was not accepted: {reason}.", remedy)
    for binding in bindings:
        job = logins.ci_job(binding.provider, claims)
        wanted = asked.state in (None, binding.state) and asked.project in (None, binding.project)
        if wanted and job.repo_id == binding.repo_id:
            return _issue(stack, binding, job, may_apply=bool(asked.state and asked.project))
    job = logins.ci_job(bindings[0].provider, claims)
    raise Refused(
        f"Repo {job.repo} (id {job.repo_id}) is not bound to {asked.project or 'any project'}.",
        f"An admin runs: polystate admin oidc bind {asked.project or 'PROJECT'} --state {asked.state or 'NAME'} "
        f"--provider {job.provider} --repo-id {job.repo_id} --apply-branch main",
    )


def _verified(stack: Stack, id_token: str) -> tuple[Sequence[Binding], dict[str, Any]]:
    """The token's claims, and the bindings of its issuer and audience."""
    issuer = jwt.decode(id_token, options={"verify_signature": False}).get("iss")
    with stack.database.read() as db:
        # Keys are fetched only from issuers that an admin named, never from where a token points.
        bindings = [
            each for each in db.scalars(select(Binding).order_by(Binding.id)) if each.issuer == issuer
        ]
    if not bindings:
        raise jwt.InvalidIssuerError("no binding has its issuer")
    claims = jwt.decode(
        id_token,
        stack.issuers.key(bindings[0].issuer, jwt.get_unverified_header(id_token).get("kid")),
        algorithms=["RS256"],  # what both providers sign with; a token must not choose
        issuer=issuer,
        audience=[each.audience for each in bindings],
        leeway=_CLOCK_SKEW,
        options={"require": ["exp", "iss", "aud"]},
    )
    audiences = [claims["aud"]] if isinstance(claims["aud"], str) else claims["aud"]
    return [each for each in bindings if each.audience in audiences], claims


def _issue(stack: Stack, binding: Binding, job: logins.CiJob, *, may_apply: bool) -> LoggedIn:
    barred = job.barred_from_applying(binding.apply_branches)
    asked = NewToken(
        "apply" if may_apply and not barred else "plan",
        binding.state,
        binding.project,
        "".join(filter(str.isprintable, f"{job.provider}:{job.repo}@{job.branch or job.ref}:{job.user}"))[
            :300
        ],
        _TOKEN_SECONDS,
    )
    with stack.database.write() as db:
        issued = access.issue(db, asked.name, asked, binding.id)
    return LoggedIn(issued.token, asked.role, _TOKEN_SECONDS, barred)
