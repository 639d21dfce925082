"""Making, listing and revoking tokens."""

import secrets
from collections.abc import Callable
from datetime import timedelta

import msgspec
from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import Session

from polystate_coordinator.records import Project, Run, State, Token, now
from polystate_coordinator.services.access import access
from polystate_coordinator.services.base import audit
from polystate_coordinator.services.base.transactions import SYSTEM, changing
from polystate_coordinator.services.history import states
from polystate_coordinator.services.ownership import leases, projects
from polystate_coordinator.stack import Stack
from polystate_core.addresses import did_you_mean
from polystate_core.errors import Invalid, NotFound
from polystate_core.listings import IssuedToken, NewToken, TokenRow
from polystate_core.rules import coverage as rules
from polystate_core.rules import runs as run_rules
from polystate_core.rules.coverage import Coverage
from polystate_core.wording import NOTHING_CHANGED


def create(stack: Stack, actor: str, asked: NewToken) -> IssuedToken:
    covered = _coverage(asked)
    if asked.role in ("admin", "auditor"):
        if covered.states or covered.projects:
            raise Invalid(f"An {asked.role} token covers every state.", "Leave out --state and --project.")
    elif not (covered.states and covered.projects):
        raise Invalid(
            f"A token with the {asked.role} role is for the projects that it names.",
            "Give --state and --project. Each can be repeated, or be a pattern such as 'dns-*'.",
        )
    ids = [states.find(stack, name) for name in covered.states if not rules.is_pattern(name)]
    if covered.is_one_project:
        with changing(stack, ids[0], actor, contents=False) as txn:
            projects.ensure(txn, covered.projects[0]).retired = False
            return issue(txn.db, actor, asked)
    with stack.database.write() as db:
        issued = issue(db, actor, asked)
        issued.notes = list(rules.notes(covered, _projects_by_state(db, covered)))
        return issued


def _coverage(asked: NewToken) -> Coverage:
    given = ([asked.state, *asked.states], [asked.project, *asked.projects])
    return Coverage(*([name for name in dict.fromkeys(names) if name] for names in given))


def _projects_by_state(db: Session, covered: Coverage) -> dict[str, dict[str, bool]]:
    """Of the covered states, with whether each is retired."""
    names = rules.matching(db.scalars(select(State.name).order_by(State.name)), covered.states)
    found: dict[str, dict[str, bool]] = {name: {} for name in names}
    query = select(State.name, Project.name, Project.retired).join(Project).where(State.name.in_(names))
    for state, project, retired in db.execute(query.order_by(Project.name)):
        found[state][project] = retired
    return found


def issue(db: Session, actor: str, asked: NewToken, binding_id: int | None = None) -> IssuedToken:
    issued, covered = IssuedToken(secrets.token_hex(8), f"pst_{secrets.token_urlsafe(32)}"), _coverage(asked)
    name = asked.name.strip() or "-".join([*covered.projects[:1], asked.role])
    token = Token(
        id=issued.id, hash=access.digest(issued.token), name=name, role=asked.role, binding_id=binding_id
    )
    if covered.is_one_project:
        token.state, token.project = covered.states[0], covered.projects[0]
    token.states, token.projects = ([], []) if token.state else ([*covered.states], [*covered.projects])
    token.expires_at = now() + timedelta(seconds=asked.expires_in) if asked.expires_in else None
    db.add(token)
    _audit(db, "token.created", actor, token, f", {asked.role}{f', for {covered}' if token.states else ''}")
    return issued


def _audit(db: Session, kind: str, actor: str, token: Token, more: str = "") -> None:
    """In the trail of each state that it covers."""
    covered = _projects_by_state(db, token.coverage) if token.states else {}
    places: list[str | None] = [*covered] or [token.state]
    named = [each for each in token.projects if not rules.is_pattern(each)]
    for state in places:
        others = rules.matching([*covered.get(state or "", ()), *named], token.projects)
        audit.record(db, kind, actor, token.actor + more, state=state, project=token.project, others=others)


def ensure_admin(stack: Stack, keep: Callable[[str], None]) -> None:
    """Make an admin token if nobody could administer the coordinator otherwise. It counts once it is kept."""
    with stack.database.mutex("first-admin"), stack.database.write() as db:
        admins = select(Token.id).where(Token.role == "admin", access.is_valid()).limit(1)
        if not stack.settings.admin_token and not db.scalar(admins):
            keep(issue(db, SYSTEM, NewToken("admin", name="first-admin")).token)


def listing(stack: Stack) -> list[TokenRow]:
    query = select(Token).where(Token.binding_id.is_(None)).order_by(Token.created_at)
    with stack.database.read() as db:
        return list(map(_row, db.scalars(query)))


def _row(token: Token) -> TokenRow:
    row = msgspec.convert(token, TokenRow, from_attributes=True)
    row.states, row.projects = [*token.coverage.states], [*token.coverage.projects]
    return row


def revoke(stack: Stack, actor: str, token_id: str) -> TokenRow:
    with stack.database.write() as db:
        token = db.get(Token, token_id)
        if token is None:
            raise NotFound("There is no token with that id.", "`polystate admin token list` shows the ids.")
        revoke_where(db, actor, Token.id == token_id)
    end_revoked_runs(stack, actor)
    return _row(token)


def revoke_named(stack: Stack, actor: str, name: str) -> list[TokenRow]:
    """Returns those that were not revoked before. An expired one counts, since its runs may go on."""
    with stack.database.write() as db:
        tokens = db.scalars(select(Token).where(Token.binding_id.is_(None)).order_by(Token.created_at)).all()
        named = [each for each in tokens if each.name.strip().casefold() == name.strip().casefold()]
        if not named:
            # The name is not repeated: people paste a token where its name belongs.
            nearest = did_you_mean(name, {each.name for each in tokens if not each.revoked_at})
            raise NotFound(
                "No token has that name.",
                f"{nearest}{NOTHING_CHANGED}\n`polystate admin token list` shows the names.",
            )
        ended = [each for each in named if not each.revoked_at]
        revoke_where(db, actor, Token.id.in_([each.id for each in ended]))
    end_revoked_runs(stack, actor)
    return list(map(_row, ended))


def end_revoked_runs(stack: Stack, actor: str) -> None:
    """If a crash comes first, the next look at the leases does it."""
    with stack.database.read() as db:
        busy = db.scalars(
            select(Run.state_id).where(Run.status.in_(run_rules.ACTIVE), Run.superseded).distinct()
        ).all()
    for state_id in busy:
        with changing(stack, state_id, actor, contents=False) as txn:
            leases.lapse(txn, revoker=actor)


def revoke_where(db: Session, actor: str, *conditions: ColumnElement[bool]) -> None:
    for token in db.scalars(select(Token).where(Token.revoked_at.is_(None), *conditions)).all():
        token.revoked_at = now()
        _audit(db, "token.revoked", actor, token)
        # Its runs can read no more, and what they upload is kept aside rather than lost.
        db.execute(update(Run).where(Run.token_id == token.id).values(superseded=True, stopping=False))
