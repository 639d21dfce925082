"""What the client and the coordinator say to each other during a run."""

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from polystate_core.errors import Invalid
from polystate_core.protocol import Since, one_of
from polystate_core.shares import Published

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$(?!\n)"
_NAME_OR_PATTERN = r"^[A-Za-z0-9*][A-Za-z0-9_.*-]{0,63}$(?!\n)"
ANY_EJECTION = "0"  # from a checkout that does not have the ejected folder's files

Name = Annotated[str, Meta(pattern=NAME_PATTERN)]
Line = Annotated[str, Meta(max_length=2000, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$(?!\n)")]
AddressText = Annotated[str, Meta(min_length=1, max_length=4096)]
Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}$(?!\n)")]
RunId = Annotated[str, Meta(pattern=r"^[0-9a-f]{1,32}$(?!\n)")]
NameOrPattern = Annotated[str, Meta(pattern=_NAME_OR_PATTERN)]
Grantee = Annotated[str, Meta(pattern=r"^(\*|[A-Za-z0-9][A-Za-z0-9_.-]{0,63})$(?!\n)")]

Dependents = Annotated[bool, Since(2, "--allow-dependents on this command")]
Duplicates = Annotated[bool, Since(2, "--allow-duplicates")]
DryRun = Annotated[bool, Since(2, "--dry-run on this command")]
More = Annotated[list[AddressText], Since(2, "Naming several addresses")]  # besides `address`: all or none
# By used share, the outputs that the code refers to, with "*" for the whole module, and "[KEY]" for each instance
# that it names. No entry means all outputs.
Reads = Annotated[dict[AddressText, list[Line]], Since(2)]

Action = Literal["create", "update", "replace", "delete", "forget", "move", "import", "invoke", "output"]
OutputAction = Literal["added", "changed", "removed"]
Mode = Literal["read", "plan", "apply", "edit"]
RunStatus = Literal["waiting", "running", "done", "failed", "refused", "cancelled", "abandoned", "unlocked"]


def checked_name(noun: str, text: str) -> str:
    if not re.match(NAME_PATTERN, text):
        raise Invalid(
            f"{text!r} cannot be {'an' if noun[0] in 'aeiou' else 'a'} {noun}'s name.",
            "Use letters, digits, dots, dashes and underscores, 64 at most, starting with a letter or a digit.",
        )
    return text


def checked_pattern(noun: str, text: str) -> str:
    if not re.match(_NAME_OR_PATTERN, text):
        raise Invalid(
            f"{text!r} is neither a {noun}'s name nor a pattern.",
            f"A pattern is a name with * for any part of it, as in 'dns-*'. For several, repeat --{noun}.",
        )
    return text


class Request(Struct, forbid_unknown_fields=True, omit_defaults=True, frozen=True):
    """A misspelt field is an error: ignoring `forget` or `dry_run` would be dangerous."""


class Origin(Request, frozen=True):
    repo: Line = ""
    branch: Line = ""
    commit: Line = ""
    ci_url: Line = ""

    def without_credentials(self) -> "Origin":
        repo, ci_url = (re.sub(r"(?<=://)[^/]*@", "", url) for url in (self.repo, self.ci_url))
        return Origin(repo, self.branch, self.commit, ci_url)


class Move(Request, frozen=True):
    source: AddressText
    to: AddressText


class Checkout(Request, frozen=True):
    """A root module's manifest and top-level blocks."""

    declared: list[AddressText] = []
    owns: list[AddressText] | None = None
    uses: list[AddressText] = []
    shares: dict[AddressText, list[Grantee]] = {}
    moved: list[Move] = []
    removed: list[AddressText] = []
    imports: list[AddressText] = []


class RunRequest(Request, frozen=True):
    """The client picks the id and the credential, so that repeating the request opens no second run."""

    id: Annotated[str, Meta(pattern=r"^[0-9a-f]{12}$(?!\n)")]
    credential: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{32,128}$(?!\n)")]
    mode: Mode
    command: Line = ""
    origin: Origin = Origin()
    checkout: Checkout | None = None  # without it, the scope is all that the project owns
    targets: list[AddressText] = []
    destroy: bool = False
    takes: list[AddressText] = []  # where `import` or `state mv` puts objects
    allow_dependents: bool = False  # a `state` command may take away a share that is in use
    plan: Digest | None = None  # a saved plan to apply
    allow_duplicates: Duplicates = False
    # The client records its plan before it applies. Claims are taken only then, so a refusal changes nothing.
    records_plan: Annotated[bool, Since(2)] = False
    reads: Reads = {}
    # By used share, digests of the checkout's own copy: of the call, and of its files if they are at hand.
    copies: Annotated[dict[AddressText, list[Digest]], Since(2)] = {}
    # By shared module, the other root blocks that its arguments come from.
    feeds: Annotated[dict[AddressText, list[AddressText]], Since(2)] = {}
    with_plan: Annotated[RunId | None, Since(2, "--with-plan")] = None  # an owner's plan to preview
    allow_stale: Annotated[bool, Since(2)] = False
    # An apply begins this ejection when it records its plan, and an edit ends it when it uploads.
    ejection: Annotated[RunId | None, Since(2, "Ejecting")] = None
    dry_run: DryRun = False  # of an edit: its upload is judged, and not kept


class Claim(Struct):
    address: str
    project: str
    repo: str


class Export(Struct):
    """A share that this run publishes."""

    address: str
    dependents: list[str]
    objects: int


class BoundProvider(Struct):
    provider: str
    address: str  # one resource that is bound to it
    per_instance: bool


class PlanRecord(Request, frozen=True):
    """What the guard found in a plan, kept by the hash of the plan file."""

    hash: Digest
    has_changes: bool = True
    narrowed: bool = False
    destroy: bool = False
    forgets: list[AddressText] = []
    destroys_shares: list[AddressText] = []
    allow_dependents: bool = False
    code: Line = ""  # for a narrowed plan, a digest of its modules' files
    allow_duplicates: Duplicates = False
    moves: Annotated[dict[AddressText, AddressText], Since(2)] = {}
    imports: Annotated[dict[AddressText, Digest], Since(2)] = {}  # each with the digest of its type and id
    deletes: Annotated[list[AddressText], Since(2)] = []  # given only beside imports
    # It is narrowed only to leave out other projects' blocks.
    is_whole: Annotated[bool, Since(2)] = False
    counts: Annotated[dict[Action, Annotated[int, Meta(ge=1, le=2**31)]], Since(2)] = {}  # of a preview
    refreshed: Annotated[list[AddressText], Since(2)] = []  # under these, `drifted` is all that has drifted
    drifted: Annotated[list[AddressText], Since(2)] = []
    untouched: Annotated[list[AddressText], Since(2)] = []  # the project's shares that it leaves alone


class OutputChange(Struct, frozen=True):
    """What a plan does to one output of a share."""

    share: str
    name: str
    action: Annotated[str, one_of(OutputAction)]
    read_by: list[str]


class Proposed(Struct):
    changes: list[OutputChange]
    notes: list[str]
    shares: list[str]  # those whose outputs the plan tells


class Problem(Struct):
    code: str
    message: str
    remedy: str = ""


class Permit(Struct):
    """What a run may touch, and all that it learns of other projects."""

    scope: list[str]
    lineage: str
    needs_targets: bool  # the checkout declares more than the project owns and uses
    others: list[Claim]  # other projects' claims under the blocks that the checkout declares
    shares: dict[str, Published | None]
    exports: list[Export]
    preserved: list[str]
    tombstones: list[str]
    providers: list[BoundProvider]
    notes: list[str]
    plan: PlanRecord | None = None  # with protocol 1's fields alone: its client fails on any other
    stale: list[str] = []  # the shares whose outputs may be out of date
    unavailable: dict[str, Problem] = {}  # used shares that a narrowed run may do without


class RunState(Struct):
    id: str
    status: Annotated[str, one_of(RunStatus)]
    lease_seconds: float
    waiting_for: list[str] = []
    superseded: bool = False
    permit: Permit | None = field(default=None, name="grant")
    kept: str = ""  # why a write of this run was kept aside


class Outcome(Request, frozen=True):
    status: Literal["done", "failed", "refused", "cancelled", "abandoned"]
    applied: bool = False  # Terraform applied a plan of the checkout
    in_step: bool = False  # nothing is left to apply
    outputs_current: bool = False
    published: list[AddressText] = []  # shares whose export can be trusted
    trespasses: list[AddressText] = []


class Contents(Request, frozen=True):
    """The modules and resources in a child module, at any depth and without keys."""

    calls: list[AddressText]  # of the root, that call it
    addresses: list[AddressText]


class Registration(Request, frozen=True):
    checkout: Checkout
    origin: Origin = Origin()
    allow_dependents: Dependents = False
    allow_duplicates: Duplicates = False
    dry_run: DryRun = False
    inside: Annotated[
        list[Contents], Since(2)
    ] = []  # so that it lifts no tombstone that the code leaves empty
    reads: Reads = {}


class Release(Request, frozen=True):
    address: AddressText
    to: Name | None = None
    forget: bool = False
    allow_dependents: bool = False
    dry_run: DryRun = False
    more: More = []


class Recovery(Request, frozen=True):
    discard: bool = False
    dry_run: bool = False
    choices: dict[AddressText, Literal["kept", "current"]] = {}
    allow_duplicates: Duplicates = False


class RecoveryPreview(Request, frozen=True):
    """The body is the file, so this travels in the query."""

    recovery: str = "{}"  # a Recovery, as JSON


class Changes(Struct):
    """What a request did, or with `dry_run` would do: addresses and words, never values."""

    notes: list[str] = []
    added: list[str] = []
    changed: list[str] = []
    removed: list[str] = []
    version: int | None = None


class ErrorReply(Struct):
    error: Problem
