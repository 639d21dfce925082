"""Routes on who may call: tokens and CI logins."""

from polystate_coordinator.api.roles import Allowed
from polystate_coordinator.api.routing import Call, Routes
from polystate_coordinator.services.access import oidc, revocations, tokens
from polystate_coordinator.web import source
from polystate_core.listings import Identity, IssuedToken, NewToken, Revocation, TokenRow
from polystate_core.logins import BindingRow, LoggedIn, Login, NewBinding
from polystate_core.rules.coverage import only_name

routes = Routes()


@routes.add("GET", "/v1/identity", Allowed.ANY_TOKEN)
def identity(call: Call) -> Identity:
    """Show who the token says that the caller is."""
    caller, states, projects = call.caller, [*call.caller.coverage.states], [*call.caller.coverage.projects]
    return Identity(
        caller.actor, caller.role, only_name(states), only_name(projects), states, projects, caller.expires_at
    )


@routes.add("GET", "/v1/tokens", Allowed.AUDITOR)
def list_tokens(call: Call) -> list[TokenRow]:
    """List the tokens, without their secrets."""
    return tokens.listing(call.stack)


@routes.add("POST", "/v1/tokens", Allowed.ADMIN)
def create_token(call: Call, asked: NewToken) -> IssuedToken:
    """Make a token."""
    return tokens.create(call.stack, call.actor, asked)


@routes.add("DELETE", "/v1/tokens/{token}", Allowed.ADMIN)
def revoke_token(call: Call, token: str) -> TokenRow:
    """Revoke a token, by its id."""
    row = tokens.revoke(call.stack, call.actor, token)
    revocations.mark(call.stack)
    return row


@routes.add("POST", "/v1/revocations", Allowed.ADMIN)
def revoke_tokens(call: Call, asked: Revocation) -> list[TokenRow]:
    """Revoke every token of one name."""
    rows = tokens.revoke_named(call.stack, call.actor, asked.name)
    revocations.mark(call.stack)
    return rows


@routes.add("GET", "/v1/bindings", Allowed.AUDITOR)
def list_bindings(call: Call) -> list[BindingRow]:
    """List the repos whose CI jobs may log in."""
    return oidc.listing(call.stack)


@routes.add("POST", "/v1/bindings", Allowed.ADMIN)
def bind(call: Call, asked: NewBinding) -> BindingRow:
    """Let a repo's CI jobs log in to a project."""
    return oidc.bind(call.stack, call.actor, asked)


@routes.add("DELETE", "/v1/bindings/{number}", Allowed.ADMIN)
def unbind(call: Call, number: int) -> BindingRow:
    """Remove a binding, and revoke the tokens that its jobs hold."""
    row = oidc.unbind(call.stack, call.actor, number)
    revocations.mark(call.stack, [row])
    return row


@routes.add("POST", "/v1/login", Allowed.ANYONE)
def log_in(call: Call, asked: Login) -> LoggedIn:
    """Exchange a CI job's ID token for a short-lived token."""
    return oidc.log_in(call.stack, asked, source())
