"""CI logins: binding a repo to a project, and exchanging a job's ID token for one of ours."""

import shlex
from collections.abc import Sequence
from typing import Any

import jwt
import msgspec
from sqlalchemy import select

from polystate_coordinator import issuers
from polystate_coordinator.records import Binding, Token, now
from polystate_coordinator.services.access import access, tokens
from polystate_coordinator.services.base import audit
from polystate_coordinator.services.base.transactions import changing
from polystate_coordinator.services.history import states
from polystate_coordinator.services.ownership import projects
from polystate_coordinator.stack import Stack
from polystate_core import logins
from polystate_core.errors import Invalid, NotFound, Refused
from polystate_core.listings import NewToken
from polystate_core.logins import BindingRow, LoggedIn, Login, NewBinding

_TOKEN_SECONDS = 3600
_CLOCK_SKEW = 60


def bind(stack: Stack, actor: str, asked: NewBinding) -> BindingRow:
    issuer = issuers.checked_url(asked.issuer or logins.DEFAULT_ISSUERS[asked.provider])
    guarded = bool(asked.environment or asked.protected)
    if guarded and not asked.apply_branches:
        raise Invalid(
            "--environment and --protected narrow which jobs of the apply branches may apply, and none is named.",
            "Add --apply-branch NAME.",
        )
    same = {"state": asked.state, "project": asked.project, "issuer": issuer, "repo_id": asked.repo_id}
    with changing(stack, states.find(stack, asked.state), actor, contents=False) as txn:
        projects.ensure(txn, asked.project).retired = False
        binding = txn.db.scalars(select(Binding).filter_by(**same)).first() or Binding(**same)
        binding.provider, binding.audience = asked.provider, asked.audience
        binding.environment, binding.protected = asked.environment, asked.protected
        branches = [branch.removeprefix("refs/heads/") for branch in asked.apply_branches]
        binding.apply_branches, binding.guarded_branches = ([], branches) if guarded else (branches, [])
        txn.db.add(binding)
        txn.db.flush()
        row = _row(binding)
        txn.audit("binding.set", f"Repo {row.repo_id} at {issuer}; {row.who_applies}.", project=row.project)
        return row


def listing(stack: Stack) -> list[BindingRow]:
    with stack.database.read() as db:
        return [_row(binding) for binding in db.scalars(select(Binding).order_by(Binding.id))]


def unbind(stack: Stack, actor: str, binding_id: int) -> BindingRow:
    with stack.database.write() as db:
        binding = db.get(Binding, binding_id)
        if binding is None:
            raise NotFound(f"There is no binding {binding_id}.", "`polystate admin oidc list` shows them.")
        tokens.revoke_where(db, actor, Token.binding_id == binding_id)
        db.delete(binding)
        detail = f"Repo {binding.repo_id} at {binding.issuer}."
        audit.record(db, "binding.removed", actor, detail, state=binding.state, project=binding.project)
    tokens.end_revoked_runs(stack, actor)
    return _row(binding)


def _row(binding: Binding) -> BindingRow:
    row = msgspec.convert(binding, BindingRow, from_attributes=True)
    return msgspec.structs.replace(row, apply_branches=binding.apply_branches or binding.guarded_branches)


def log_in(stack: Stack, asked: Login, source: str) -> LoggedIn:
    try:
        bindings, claims = _verified(stack, asked.id_token)
    except jwt.PyJWTError as problem:
        reason = "".join(filter(str.isprintable, str(problem)))[:200]
        remedy = (
            "Start the job again. If that fails too, compare the clocks of its host and the coordinator's database."
            if isinstance(problem, jwt.ExpiredSignatureError | jwt.ImmatureSignatureError)
            else "An admin binds the project's own repo, never a fork, with `polystate admin oidc bind` and "
            "the job's issuer and audience."
        )
        access.reject(stack, source, f"The job's ID token was not accepted: {reason}.", remedy)
    for binding in bindings:
        job = logins.ci_job(binding.provider, claims)
        wanted = asked.state in (None, binding.state) and asked.project in (None, binding.project)
        if wanted and job.repo_id == binding.repo_id:
            return _issue(stack, binding, job, may_apply=bool(asked.state and asked.project))
    raise _unbound(asked, bindings[0], logins.ci_job(bindings[0].provider, claims))


def _unbound(asked: Login, alike: Binding, job: logins.CiJob) -> Refused:
    """`alike` has the job's issuer and audience."""
    message = f"Repo {job.repo} (id {job.repo_id}) is not bound to {asked.project or 'any project'}."
    if job.from_fork:
        return Refused(
            f"{message} It is a fork, and this job runs its merge request.",
            "Do not bind it: its owner could then read the project's state and apply.\n"
            "To plan the change, review it and push it to a branch of the project's own repo.",
        )
    # The number is left out, since a fork's own jobs look like any others.
    command = ["polystate", "admin", "oidc", "bind", asked.project or "PROJECT"]
    command += ["--state", asked.state or "NAME", "--provider", job.provider, "--repo-id", "NUMBER"]
    if alike.issuer != logins.DEFAULT_ISSUERS[job.provider]:
        command += ["--issuer", alike.issuer]
    if alike.audience != logins.DEFAULT_AUDIENCE:
        command += ["--audience", alike.audience]
    return Refused(
        message,
        "This job may be a fork's, and a fork must not be bound. An admin looks up the number of the "
        f"project's own repo at its host, and runs: {shlex.join(command)} --apply-branch main",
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
        options={
            "require": ["exp", "iss", "aud"],
            # PyJWT would read this machine's clock.
            "verify_exp": False,
            "verify_nbf": False,
            "verify_iat": False,
        },
    )
    _check_times(claims)
    audiences = [claims["aud"]] if isinstance(claims["aud"], str) else claims["aud"]
    return [each for each in bindings if each.audience in audiences], claims


def _check_times(claims: dict[str, Any]) -> None:
    moment = now().timestamp()
    ends, *begins = (claims.get(name, moment) for name in ("exp", "nbf", "iat"))
    if not all(isinstance(each, int | float) for each in (ends, *begins)):
        raise jwt.DecodeError("its times are not numbers")
    if not ends > moment - _CLOCK_SKEW:
        raise jwt.ExpiredSignatureError("it has expired")
    if not all(each <= moment + _CLOCK_SKEW for each in begins):
        raise jwt.ImmatureSignatureError("it is not valid yet")


def _issue(stack: Stack, binding: Binding, job: logins.CiJob, *, may_apply: bool) -> LoggedIn:
    barred = job.barred_from_applying(_row(binding))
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
        issued = tokens.issue(db, asked.name, asked, binding.id)
    return LoggedIn(issued.token, asked.role, _TOKEN_SECONDS, barred)
