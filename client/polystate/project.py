"""The library's entry point: one root module, described by its manifest.

What a plan or an apply does not need is imported where it is used, since a CI job starts Python for each.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack, overload

import msgspec

from polystate import manifest
from polystate._code import code, opened_code, reading
from polystate._code.opened_code import OpenedCode
from polystate._run import (
    applying,
    diagnosis,
    environment,
    errored,
    nested,
    origin,
    planning,
)
from polystate._run.report import WithoutExports
from polystate._run.run import Run
from polystate._run.session import Session
from polystate._terraform import streams
from polystate._terraform.terraform import Terraform
from polystate._workspace import ejected
from polystate._workspace.workspace import Workspace
from polystate.coordinator import Coordinator, project_path, run_id
from polystate.manifest import Manifest
from polystate.options import Keywords, Options, StrPath
from polystate.results import Applied, Plan
from polystate_core import protocol
from polystate_core.addresses import parse, parse_claim
from polystate_core.errors import Invalid, NotFound, Refused
from polystate_core.rules.outputs import affected
from polystate_core.state import statefile
from polystate_core.wire import (
    Changes,
    Checkout,
    Mode,
    Outcome,
    PlanRecord,
    Recovery,
    RecoveryPreview,
    Registration,
    Release,
    checked_name,
)

if TYPE_CHECKING:
    from polystate.results import PlanWithChanges


class Project:
    """Each call is one run. Use one `Project` from one thread at a time."""

    def __init__(
        self, folder: Path, described: Manifest, coordinator: Coordinator, *, echo: bool = False
    ) -> None:
        self.folder, self.manifest, self.coordinator = folder, described, coordinator
        self._echo, self._workspace = echo, Workspace(folder)
        self._path = project_path(described.state, described.project)
        self._notes: list[str] = []
        self._is_named = False

    @classmethod
    def load(
        cls,
        folder: StrPath = ".",
        *,
        env: str | None = None,
        url: str | None = None,
        token: str | None = None,
        echo: bool = False,
    ) -> Self:
        """`env`, `url` and `token` default to the settings. With `echo`, output is streamed as it comes."""
        described = manifest.load(Path(folder), env)
        coordinator = Coordinator.from_env(described.state, described.project, url=url, token=token)
        return cls(Path(folder).absolute(), described, coordinator, echo=echo)

    @overload
    def plan(
        self,
        options: Options | None = None,
        *,
        out: StrPath | None = None,
        changes: Literal[True] = True,
        **keywords: Unpack[Keywords],
    ) -> "PlanWithChanges": ...

    @overload
    def plan(
        self,
        options: Options | None = None,
        *,
        out: StrPath | None = None,
        changes: bool,
        **keywords: Unpack[Keywords],
    ) -> Plan: ...

    def plan(
        self,
        options: Options | None = None,
        *,
        out: StrPath | None = None,
        changes: bool = True,
        **keywords: Unpack[Keywords],
    ) -> Plan:
        """Without `changes`, the result's `changes` is None. The plan is read and checked all the same."""
        options = dataclasses.replace(options or Options(), **keywords)
        if out and not Path(out).absolute().parent.is_dir():
            raise Invalid(f"The plan cannot be saved as {out}: there is no such folder.")
        with self._session("plan", "plan", options) as session:
            checked = planning.plan(session)
            session.run.record(checked.record)
            if readers := affected(checked.effects.changes):
                self._tell(
                    f"To preview it in {', '.join(readers)}, run there: polystate plan --with-plan {session.run.id}"
                )
            content = checked.file.read_bytes()
        plan = Plan(
            self.manifest.state,
            self.manifest.project,
            session.run.id,
            has_changes=checked.record.has_changes,
            changes=checked.parsed.changes if changes else None,
            changed_outputs=checked.parsed.changed_root_outputs,
            preserved=session.permit.preserved,
            affected=checked.effects.affected,
            notes=self._notes,
            text="".join(session.printed),
            content=content,
            skipped=checked.skipped,
            var_files=tuple(map(str, options.var_files)),
            shared_outputs=checked.effects.changes,
            stale_shares=session.permit.stale,
            drifted=list(map(str, checked.parsed.drifted)),
            with_plan=options.with_plan,
        )
        if out:
            plan.save(Path(out))
        return plan

    def apply(
        self, plan: Plan | StrPath | None = None, options: Options | None = None, **keywords: Unpack[Keywords]
    ) -> Applied:
        """Apply a plan or a plan file. With neither, plan and apply in one run, asking nobody."""
        options = dataclasses.replace(options or Options(), **keywords)
        if options.with_plan is not None or (isinstance(plan, Plan) and plan.with_plan):
            raise Refused(
                "A preview is made with outputs that are not applied yet, so it cannot be applied.",
                "Nothing was changed.\nOnce their owner has applied, plan again without --with-plan.",
            )
        if plan is not None and options.shapes_a_plan:
            raise Invalid(
                "A saved plan is applied as it is.",
                "Give -target, -exclude, -replace, -destroy and -refresh-only to `plan`.",
            )
        same_files = isinstance(plan, Plan) and plan.var_files == tuple(map(str, options.var_files))
        content = (
            None if plan is None else plan.content if isinstance(plan, Plan) else _read(Path(plan), "plan")
        )
        command = options.command or ("destroy" if options.destroy else "apply")
        digest = None if content is None else planning.digest(content)
        with self._session("apply", command, options, content, plan=digest) as session:
            if session.permit.plan and content is not None:
                checked = planning.saved(session, session.permit.plan, content)
            else:
                checked = planning.plan(session)
                session.run.record(checked.record)
            applying.apply(session, checked, same_files=same_files)
        outcome, text = session.run.outcome, "".join(session.printed)
        return Applied(
            session.run.id,
            checked.record.has_changes,
            outcome.outputs_current,
            session.permit.preserved,
            self._notes,
            text,
        )

    def destroy(self, options: Options | None = None, **keywords: Unpack[Keywords]) -> Applied:
        return self.apply(
            None, dataclasses.replace(options or Options(), destroy=True, command="destroy"), **keywords
        )

    def init(self, options: Options | None = None) -> None:
        """Other calls do this by themselves when it is needed."""
        with self._session("read", "init", options or Options()):
            pass

    def import_object(
        self, address: str, object_id: str, options: Options | None = None, **keywords: Unpack[Keywords]
    ) -> None:
        options = dataclasses.replace(options or Options(), **keywords)
        with self._session("apply", "import", options, takes=[str(parse(address))]) as session:
            flags = [*session.common_flags(), *session.variable_flags()]
            session.opened.check_folder()  # again, since `init` may have run, and no plan will tell
            imports = planning.import_digests({parse(address): object_id})
            session.run.record(PlanRecord(planning.digest(b""), imports=imports))
            with errored.watching(session):
                session.require(["import", *flags, "--", address, object_id], shown=True)

    def show(self, args: Sequence[str], *, about: Iterable[str] = (), options: Options | None = None) -> str:
        """Run `show`, `state show` or `graph`, which need the code. `about` names the addresses shown."""
        options = dataclasses.replace(options or Options(display_flags=()), targets=list(about))
        words = 2 if args[0] == "state" else 1
        with self._session("read", "graph" if args[0] == "graph" else "show", options) as session:
            args = [*args[:words], *session.flags_for_reading(args[0]), *args[words:]]
            return session.require(args, shown=True, edit=WithoutExports().edit).stdout.decode(
                errors="replace"
            )

    def console(self, flags: Sequence[str] = (), options: Options | None = None) -> int:
        """Terraform's console, on this process's standard streams. Returns its exit code."""
        with self._session("read", "console", options or Options()) as session:
            backend = session.workspace.backend
            # On a local backend, most releases' console reads terraform.tfstate, whatever the block says.
            copy = [f"-state={backend.copy}"] if backend.is_local else []
            return session.attempt(["console", *flags, *copy, *session.variable_flags()], shown=True).code

    def pull(self) -> bytes:
        """All that the project owns, as a state file."""
        with self._run("read", "state pull", Options()) as run:
            for note in run.permit.notes:
                self._tell(note)
            return run.read_slice()

    def outputs(self) -> dict[str, Any]:
        """The root outputs by name, sensitive ones included."""
        return {
            name: msgspec.json.decode(raw)["value"]
            for name, raw in statefile.parse(self.pull()).outputs.items()
        }

    def state_command(
        self, args: Sequence[str], options: Options, *, writes: bool = False, takes: Iterable[str] = ()
    ) -> str:
        """Run `output` or a `state` command on the project's slice.

        `options.targets` are the addresses that it reads or empties, and `takes` those that it fills.
        """
        from polystate._run import slice_copy

        command = " ".join(args[:2]) if args[0] == "state" else args[0]
        with self._on_copy(command, options, writes, takes) as (run, terraform):
            return slice_copy.work_on(run, terraform, self.folder, args, echo=self._echo, upload=writes)

    def push(
        self, data: bytes, options: Options | None = None, *, force: bool = False, merge: bool = False
    ) -> None:
        """Make a state file the project's part, or with `merge` add its objects to that part."""
        from polystate._run import slice_copy
        from polystate_core.state.loading import faults, files

        if force and merge:
            raise Invalid("-force replaces the project's part and -merge adds to it. Give one of the two.")
        file = statefile.parse(data)
        faults.refuse(files.in_state(file), "The file")
        takes = [str(entry.address) for entry in file.entries().values() if entry.is_live]
        with self._on_copy("state push", options or Options(), True, takes) as (run, terraform):
            slice_copy.push(run, terraform, self.folder, file, force=force, merge=merge, echo=self._echo)

    @contextmanager
    def _on_copy(
        self, command: str, options: Options, writes: bool, takes: Iterable[str]
    ) -> Iterator[tuple[Run, Terraform]]:
        terraform, filled = self._terraform(), [str(parse(each)) for each in takes]
        with (
            terraform.interrupts.caught(),
            self._run("edit" if writes else "read", command, options, takes=filled) as run,
        ):
            for note in run.permit.notes:
                self._tell(note)
            yield run, terraform

    def register(
        self, *, allow_dependents: bool = False, allow_duplicates: bool = False, dry_run: bool = False
    ) -> Changes:
        """Take the claims that this checkout declares, and record who may use its shares."""
        tofu = self._terraform().is_tofu
        root = code.read(self.folder, tofu=tofu)
        self._begin(Options())
        self._workspace.check(root)
        inside = code.contents(
            root, self._workspace.installation.modules(tofu=tofu, downloaded=True), tofu=tofu
        )
        asked = Registration(
            root.checkout(self.manifest),
            origin.of(self.folder),
            allow_dependents,
            allow_duplicates,
            dry_run,
            inside,
            reading.outputs_read(root, self.manifest.uses),
        )
        return self.coordinator.call("POST", f"{self._path}/register", asked, reply=Changes)

    def release(
        self,
        address: str | Sequence[str],
        *,
        to: str | None = None,
        forget: bool = False,
        allow_dependents: bool = False,
        dry_run: bool = False,
    ) -> Changes:
        self._begin(Options())
        recipient = None if to is None else checked_name("project", to)
        first, *more = (
            str(parse_claim(each)) for each in ([address] if isinstance(address, str) else address or [""])
        )
        asked = Release(first, recipient, forget, allow_dependents, dry_run, more)
        return self.coordinator.call("POST", f"{self._path}/release", asked, reply=Changes)

    def recover(
        self,
        run: str,
        *,
        file: StrPath | None = None,
        discard: bool = False,
        dry_run: bool = False,
        choices: Mapping[str, Literal["kept", "current"]] | None = None,
        allow_duplicates: bool = False,
    ) -> Changes:
        """Merge a run's kept write, or the errored.tfstate that it left here or in `file`."""
        self._begin(Options())
        path = f"{self._path}/runs/{run_id(run)}"
        sides = {str(parse(at)): side for at, side in (choices or {}).items()}
        asked = Recovery(discard, dry_run, sides, allow_duplicates)
        if not file:
            errored.require_same_state(self._workspace, self.manifest)
        here = None if file else errored.left_by(self._workspace, run)
        if source := Path(file) if file else here:
            # Handing the file in opens a conflict, so any refusal must come first.
            previewed = self._preview(path, asked, data := _read(source, "state"))
            if dry_run and previewed is None:
                raise protocol.needs_newer("--dry-run with an errored.tfstate")
            if dry_run and previewed:
                return previewed
            self.coordinator.call("PUT", f"{path}/errored", data=data)
        changes = self.coordinator.call("POST", f"{path}/recover", asked, reply=Changes)
        if here:
            errored.put_away(self._workspace, run)
        return changes

    def _preview(self, path: str, asked: Recovery, data: bytes) -> Changes | None:
        """None from a coordinator that cannot."""
        query = RecoveryPreview(msgspec.json.encode(asked).decode())
        try:
            return self.coordinator.call(
                "POST", f"{path}/errored/preview", query=query, data=data, reply=Changes
            )
        except NotFound:
            if self.coordinator.protocol < 2:
                return None
            raise

    def eject(
        self, *, allow_dependents: bool = False, allow_stale: bool = False, lock_timeout: float = 600
    ) -> Changes:
        """Give the folder a state of its own, and mark the project, so that nobody applies it through polystate."""
        from polystate._run import ejecting

        options = Options(
            allow_dependents=allow_dependents, allow_stale=allow_stale, lock_timeout=lock_timeout
        )
        with ejecting.holding(self._workspace, self.manifest, options, self._tell) as held:
            return Changes(held.through(partial(self._run, "apply", "eject", options)))

    @staticmethod
    def eject_from_storage(
        folder: StrPath, storage: str, *, env: str | None = None, lock_timeout: float = 600
    ) -> Changes:
        """`eject` for an emergency. It needs no coordinator and no token, and so marks nothing."""
        from polystate._run import ejecting

        place, options = Path(folder).absolute(), Options(lock_timeout=lock_timeout)
        with ejecting.holding(Workspace(place), manifest.load(place, env), options, streams.tell) as held:
            return Changes(held.from_storage(storage.strip()))

    def merge_back(
        self,
        file: StrPath | None = None,
        *,
        discard: bool = False,
        dry_run: bool = False,
        choices: Mapping[str, Literal["ejected", "current"]] | None = None,
        allow_dependents: bool = False,
        allow_duplicates: bool = False,
        lock_timeout: float = 600,
    ) -> Changes:
        """Merge the folder's ejected state, or `file`, and end the ejection."""
        from polystate._run import ejecting, merging_back

        if discard and (file or choices):
            raise Invalid("--discard merges nothing, so it takes no file and no choice.")
        options = Options(
            allow_dependents=allow_dependents, allow_duplicates=allow_duplicates, lock_timeout=lock_timeout
        )
        open_run = partial(self._run, "edit", "merge-back", options, dry_run=dry_run)
        with self._workspace.held(lock_timeout, self._tell):
            if ejection := ejecting.found_in(self.folder, self.manifest):
                ejection.require_idle()
            if discard:
                return merging_back.discard(self._workspace, ejection, open_run, dry_run=dry_run)
            sides, given = merging_back.sides(choices or {}), Path(file) if file else None
            return merging_back.merge(self._workspace, ejection, open_run, given, sides, dry_run=dry_run)

    def _tell(self, note: str) -> None:
        self._notes.append(note)
        if self._echo:
            streams.tell(note)

    def _terraform(self) -> Terraform:
        self._workspace.create()
        return Terraform.find(self.folder, cache=self._workspace.private / "binary")

    def _begin(self, options: Options) -> None:
        """Refuse what is meant for another environment, and name this one."""
        environment.check(self.folder, self.manifest, options)
        if self._echo and not self._is_named:
            streams.tell(f"This is {self.manifest.label}.")
            self._is_named = True

    def _run(self, mode: Mode, command: str, options: Options, **asked: Any) -> Run:
        if "ejection" not in asked:
            ejected.require_not_ejected(self.folder)
        self._begin(options)
        self._notes = []
        targets = [str(parse(each)) for each in (*options.targets, *options.replace)]
        asked |= {"mode": mode, "command": command, "origin": origin.of(self.folder), "targets": targets}
        return Run(
            self.coordinator,
            self.manifest,
            self._tell,
            options.lock_timeout,
            destroy=options.destroy,
            allow_dependents=options.allow_dependents,
            allow_duplicates=options.allow_duplicates,
            allow_stale=options.allow_stale,
            with_plan=None if options.with_plan is None else run_id(options.with_plan),
            records_plan=mode == "apply",
            **asked,
        )

    @contextmanager
    def _session(
        self, mode: Mode, command: str, options: Options, saved: bytes | None = None, **asked: Any
    ) -> Iterator[Session]:
        """A run that is to plan opens again if a child module's blocks change what it must ask for."""
        makes_plan = mode != "read" and not any(asked.values())
        with ExitStack() as opened:
            session = opened.enter_context(self._prepared(mode, command, options, saved, None, **asked))
            if makes_plan and (checkout := nested.completed(session)):
                session.run.outcome, first = Outcome("cancelled"), session.opened
                opened.close()
                session = opened.enter_context(
                    self._prepared(mode, command, options, saved, checkout, **asked)
                )
                first.check_folder()
            session.name_preserved()
            yield session

    @contextmanager
    def _prepared(
        self,
        mode: Mode,
        command: str,
        options: Options,
        saved: bytes | None,
        checkout: Checkout | None,
        **asked: Any,
    ) -> Iterator[Session]:
        terraform, workspace = self._terraform(), self._workspace
        backend = environment.backend(self.manifest, saved)
        var_files = environment.var_files(self.folder, self.manifest, required=saved is None)
        described = opened_code.manifest_text(self.folder)  # before any wait
        with terraform.interrupts.caught(), workspace.held(options.lock_timeout, self._tell):
            errored.clear_stale_marker(workspace)
            if mode == "apply":
                errored.require_same_state(workspace, self.manifest)
                errored.require_none(workspace)
            root = code.read(self.folder, tofu=terraform.is_tofu)
            workspace.check(root)
            diagnosis.check_variables(root, options.variables)
            checkout = checkout or root.checkout(self.manifest)
            asked["reads"] = reading.outputs_read(root, checkout.uses)
            if mode != "read":
                asked["copies"] = reading.copies(root, checkout.uses)
                asked["feeds"] = reading.feeds(root, checkout.shares, checkout.uses)
            with self._run(mode, command, options, checkout=checkout, **asked) as run:
                opened = OpenedCode(root, described, terraform.is_tofu)
                opened.check_folder()  # the wait for a lock can be long
                if mode == "apply":
                    errored.require_none(workspace, run.permit.lineage)
                session = Session(
                    terraform=terraform,
                    workspace=workspace,
                    options=options,
                    tell=self._tell,
                    echo=self._echo,
                    var_files=var_files,
                    opened=opened,
                    checkout=checkout,
                    run=run,
                )
                session.prepare(backend, saved, init=command == "init")
                yield session


def _read(file: Path, noun: str) -> bytes:
    try:
        return file.read_bytes()
    except OSError as problem:
        raise Invalid(
            f"The {noun} {file} cannot be read: {problem.strerror}.", "Nothing was changed."
        ) from None
