"""Assigning an address: first what would happen, by a dry run, and then what did."""

from dataclasses import dataclass, field

from flask import Blueprint, g, request
from msgspec.structs import replace

from polystate_coordinator.console import frame, session
from polystate_coordinator.services.admin import assignments, owners, transfers
from polystate_coordinator.services.base import audit
from polystate_coordinator.web import current_stack
from polystate_core.addresses import Address, parse, parse_claim
from polystate_core.errors import Invalid, Locked, PolystateError, Refused, TooLarge, WrongMoment
from polystate_core.listings import Assignment, OwnerFilter
from polystate_core.rules.gate import Kind, NeedsConsent, Outdated, fingerprint
from polystate_core.wire import Release
from polystate_core.wording import one_line

pages = Blueprint("assigning", __name__)

NOBODY = "-"  # in place of a project. No name begins with a dash
_CONSENTS = {
    Kind.DEPENDENTS: ("allow_dependents", "Take the share away all the same (--allow-dependents)"),
    Kind.DUPLICATE: ("allow_duplicates", "They are two objects (--allow-duplicates)"),
}


@dataclass
class Preview:
    notes: list[str] = field(default_factory=list)
    consents: dict[str, str] = field(default_factory=dict)  # the form's field, and its label
    refusal: PolystateError | None = None


class _Form:
    """Its address and project, with who owns that address now."""

    def __init__(self, state: str) -> None:
        self.admin, self.state, self._state_id = session.admin(), state, frame.find_state(state)
        if not (typed := request.form.get("part") or request.values.get("address", "").strip()):
            raise Invalid("No address is named.", "Choose one on a project's page, or under Leftovers.")
        self.typed, self.project, self.typo = typed, request.values.get("project", "").strip(), None
        try:
            self.address = parse_claim(typed)
        except (Invalid, TooLarge) as typo:
            if not (before := request.form.get("seen", "").rpartition(" ")[0]):
                raise
            self.address, self.typo = parse_claim(before), typo
        self.claims = owners.listing(current_stack(), self._state_id, OwnerFilter(str(self.address)))
        self.parts = owners.parts(current_stack(), self._state_id, self.address)
        self.projects = [each.name for each in frame.view(state).projects() if not each.retired]

    @property
    def seen(self) -> str:
        """The address, and after it a fingerprint of its owners."""
        return f"{self.address} {fingerprint(f'{each.address} {each.project}' for each in self.claims)}"

    @property
    def sole_owner(self) -> str | None:
        names = {each.project for each in self.claims}
        return names.pop() if len(names) == 1 else None

    def carry_out(self, asked: Assignment, shown: str | None = None) -> list[str]:
        stack = current_stack()
        if self.project in self.projects:
            asked = replace(asked, project=self.project)
            return assignments.assign(stack, self._state_id, self.admin.actor, asked, shown).notes
        if self.project != NOBODY:
            raise WrongMoment(f"Project {self.project} is retired, or does not exist.", "Choose another.")
        if not self.sole_owner:
            raise WrongMoment("No one project owns it now, so it cannot be released.")
        release = Release(asked.address, allow_dependents=asked.allow_dependents, dry_run=asked.dry_run)
        return transfers.release(
            stack, self._state_id, self.admin, self.sole_owner, release, shown, asked.note
        ).notes

    def is_recorded(self) -> bool:
        """Whether the latest event about the address is this admin's, with this project and this note."""
        asked = audit.Search(limit=1, state=self.state, address=str(self.address), kind="claim")
        return any(
            (event.actor, NOBODY if event.kind == "claim.released" else event.project)
            == (self.admin.actor, self.project)
            and one_line(g.typed_note) in event.detail
            for event in audit.search(current_stack(), asked)
        )

    @property
    def is_done(self) -> bool:
        if self.project == NOBODY:
            return not self.claims
        return any(
            each.project == self.project and parse(each.address).contains(self.address)
            for each in self.claims
        )

    def unclaimed(self) -> dict[Address, str]:
        """Its parts that are unowned or forgotten."""
        found = {parse(each.address): each.kind for each in frame.view(self.state).leftovers()}
        return {
            self.address if at.contains(self.address) else at: kind
            for at, kind in found.items()
            if kind in ("unowned", "forgotten") and at.overlaps(self.address)
        }

    def result(self, notes: list[str], **context: object) -> str:
        unowned = [each for each in frame.view(self.state).leftovers() if each.kind == "unowned"]
        return frame.render(
            "assigned", self.state, form=self, nobody=NOBODY, notes=notes, unowned=unowned, **context
        )

    def preview(self) -> Preview:
        asked, found = Assignment(str(self.address), "", dry_run=True), Preview()
        try:
            try:
                found.notes = self.carry_out(asked)
            except NeedsConsent as needed:
                found.consents = dict(consent for kind, consent in _CONSENTS.items() if kind in needed.kinds)
                found.notes = self.carry_out(replace(asked, allow_dependents=True, allow_duplicates=True))
        except PolystateError as refusal:
            found.refusal = refusal
        return found

    def page(self, refusal: PolystateError | None = None) -> str:
        was = request.form.get("seen", "")
        return frame.render(
            "assign",
            self.state,
            form=self,
            nobody=NOBODY,
            preview=self.preview() if self.project and not self.typo else None,
            refusal=refusal or self.typo,
            owner_changed=was != self.seen and was.rpartition(" ")[0] == str(self.address),
        )


@pages.route("/states/<state>/assign", methods=["GET", "POST"])
def assign(state: str) -> str | tuple[str, int]:
    form, sent = _Form(state), request.form
    # Only a form that has shown this very choice can carry it out. Any other is a step towards that.
    if form.typo or not form.project or sent.get("reviewed") != f"{form.project} {form.address}":
        return form.page()
    try:
        if sent.get("seen") != form.seen:
            raise Outdated
        asked = frame.fields(
            Assignment, sent, address=str(form.address), project="any", dry_run=False, more=[]
        )
        unclaimed = form.unclaimed()
        notes = form.carry_out(asked, sent.get("shown", ""))
    except (Invalid, Locked, Refused, WrongMoment) as refusal:
        form = _Form(state)
        if (
            sent.get("seen") != form.seen and form.is_done and form.is_recorded()
        ):  # a double click, or a reload
            outcome = "Nobody" if form.project == NOBODY else form.project
            return form.result([f"{outcome} owns {form.address} now."], is_repeat=True)
        return form.page(refusal), refusal.status
    return form.result(notes, unclaimed=unclaimed, unsaved="" if form.is_recorded() else g.typed_note)
