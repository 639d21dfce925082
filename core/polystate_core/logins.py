"""Logging in from CI: what is said, and what a job's verified claims entitle it to."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from polystate_core.protocol import Since, one_of
from polystate_core.wire import Name, Request

Provider = Literal["github", "gitlab"]
Word = Annotated[str, Meta(pattern=r"^[^\x00-\x20\x7f-\x9f]{1,255}$(?!\n)")]
Environment = Annotated[str, Meta(pattern=r"^[^\x00-\x1f\x7f-\x9f]{1,255}$(?!\n)")]

DEFAULT_AUDIENCE = "polystate"
DEFAULT_ISSUERS = {"github": "https://token.actions.githubusercontent.com", "gitlab": "https://gitlab.com"}


class NewBinding(Request, frozen=True):
    state: Name
    project: Name
    provider: Provider
    repo_id: Annotated[str, Meta(pattern=r"^[1-9][0-9]{0,19}$(?!\n)")]
    apply_branches: Annotated[list[Word], Meta(max_length=100)] = []
    issuer: Word | None = None
    audience: Word = DEFAULT_AUDIENCE
    # To apply, a job must also deploy to this environment of its host, and run on a protected branch.
    environment: Annotated[Environment | None, Since(2, "--environment")] = None
    protected: Annotated[bool, Since(2, "--protected")] = False


class BindingRow(Struct):
    id: int
    state: str
    project: str
    provider: Annotated[str, one_of(Provider)]
    issuer: str
    audience: str
    repo_id: str
    apply_branches: list[str]
    created_at: datetime
    environment: str | None = None
    protected: bool = False

    @property
    def who_applies(self) -> str:
        branches = ", ".join(self.apply_branches) or "none"
        protected = " while protected" if self.protected else ""
        environment = f", in jobs that deploy to {self.environment}" if self.environment else ""
        return f"{branches} may apply{protected}{environment}"


class Login(Request, frozen=True):
    """Without a project, the job gets a token that only reads and plans, for any project bound to its repo."""

    id_token: Annotated[str, Meta(min_length=1, max_length=16384)]
    state: Name | None = None
    project: Name | None = None


class LoggedIn(Struct):
    token: str
    role: Annotated[str, one_of(Literal["apply", "plan"])]
    expires_in: int  # seconds
    note: str  # why it may not apply


# Only these run a branch's own code at the request of someone with write access. GitHub gives the default
# branch as the ref of pull_request_target, workflow_run and issue_comment, which a stranger can set off.
_APPLYING_EVENTS = {
    "github": ("push", "workflow_dispatch", "schedule"),
    "gitlab": ("push", "web", "schedule", "api"),
}


@dataclass(frozen=True)
class CiJob:
    provider: str
    repo_id: str
    repo: str
    user: str
    event: str
    ref: str
    branch: str | None
    protected: bool
    environment: str  # the one that it deploys to
    from_fork: bool  # a fork's own pipelines do not say so

    def barred_from_applying(self, binding: BindingRow) -> str:
        """Why this job may only plan, or nothing if it may apply."""
        if self.event not in _APPLYING_EVENTS[self.provider]:
            return f"jobs started by {self.event or 'an unknown event'} never apply"
        if self.branch is None:
            return f"{self.ref or 'its ref'} is not a branch"
        if self.branch not in binding.apply_branches:
            branches = ", ".join(binding.apply_branches) or "none"
            return f"{self.branch} is not among the binding's apply branches ({branches})"
        if binding.protected and not self.protected:
            return f"the binding asks for a protected branch, and {self.branch} is not one"
        if binding.environment and not self._deploys_to(binding.environment):
            return f"the binding asks for a job that deploys to the environment {binding.environment}"
        return ""

    def _deploys_to(self, environment: str) -> bool:
        if self.provider == "github" and self.environment.isascii() and environment.isascii():
            return self.environment.lower() == environment.lower()  # there, both name one environment
        return self.environment == environment


def ci_job(provider: str, verified_claims: Mapping[str, object]) -> CiJob:
    def claim(name: str) -> str:
        value = verified_claims.get(name)
        return str(value) if isinstance(value, str | int) else ""

    ref, on_branch = claim("ref"), claim("ref_type") == "branch"
    protected = claim("ref_protected").lower() == "true"
    if provider == "github":
        branch = ref.removeprefix("refs/heads/") if on_branch and ref.startswith("refs/heads/") else None
        return CiJob(
            provider,
            claim("repository_id"),
            claim("repository"),
            claim("actor"),
            claim("event_name"),
            ref,
            branch,
            protected,
            claim("environment"),
            from_fork=False,
        )
    # In a merge request's pipeline, the project and the ref are those of its source. A fork may call its
    # branch `main`, so only the event tells such a job from a push.
    return CiJob(
        provider,
        claim("project_id"),
        claim("project_path"),
        claim("user_login"),
        claim("pipeline_source"),
        ref,
        ref if on_branch and claim("ref_path") == f"refs/heads/{ref}" else None,
        protected,
        # With any other action, a job names an environment without waiting for its approvals.
        claim("environment") if claim("environment_action") in ("", "start") else "",
        from_fork=claim("job_project_id") not in ("", claim("project_id")),
    )
