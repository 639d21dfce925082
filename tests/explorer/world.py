"""One history's projects, state and real objects, and running a command among them."""

import copy
import shutil
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from tests.explorer import checks, configs, excuses, plain, values
from tests.explorer.addresses import under
from tests.explorer.configs import Config
from tests.explorer.driver import Ran
from tests.explorer.truth import Cloud
from tests.explorer.views import View

ADMIN = "admin"
SAVED_PLAN = "saved.tfplan"


@dataclass
class Intent:
    """The code and flags from which a plan is made."""

    config: Config
    args: list

    def _values(self, flag):
        return [each.removeprefix(flag) for each in self.args if each.startswith(flag)]

    @property
    def targets(self):
        return self._values("-target=")

    @property
    def replacements(self):
        return self._values("-replace=")

    @property
    def destroys(self):
        return self.args[0] == "destroy" or "-destroy" in self.args

    @property
    def flags(self):
        narrowing = [each for each in self.args if each.startswith(("-target=", "-replace=", "-exclude="))]
        return ["-destroy"] * self.destroys + narrowing


@dataclass
class Interrupted:
    """A run whose write has not reached the state."""

    id: str
    forgets: set


@dataclass
class Project:
    name: str
    binary: str
    hides_exit_2: bool
    folder: object
    token: str
    config: Config = field(default_factory=Config)
    branches: list = field(default_factory=list)  # earlier code
    workspace: str = ""  # with one, Terraform works on a local copy
    saved: Intent | None = None
    pulled: set | None = None  # the ids in the copy that it pulled
    interrupted: Interrupted | None = None
    vacated: set = field(default_factory=set)  # addresses that its own applies moved or forgot objects from
    applied: tuple | None = None  # how it stood after its last full apply
    read: list | None = None  # how the owners of its shares stood then

    @property
    def errored(self):
        file = self.folder / "errored.tfstate"
        return file.read_text() if file.exists() else ""

    def keep_branch(self):
        if self.config.blocks and self.config not in self.branches[-1:]:
            self.branches.append(copy.deepcopy(self.config))


@dataclass
class Event:
    """One command, and all that changed while it ran."""

    world: "World"
    project: Project | None  # None for the admin
    args: list
    before: View
    config: Config | None  # the code in the folder
    intent: Intent | None
    answer: str | None = None
    advised: bool = False
    interrupted: bool = False
    ran: Ran = None
    after: View = None
    built: list = None
    destroyed: list = None

    @property
    def command(self):
        return " ".join(self.args[: 2 if self.args[0] in ("admin", "state") else 1])

    @property
    def operands(self):
        return [each for each in self.args[len(self.command.split()) :] if not each.startswith("-")]

    def has(self, flag):
        given = self.args + (self.intent.args if self.intent else [])
        return flag in [each.lstrip("-") for each in given if each.startswith("-")]

    @property
    def done(self):
        return self.ran.code == 0

    @property
    def applies(self):
        return self.command in ("apply", "destroy")

    @property
    def is_full_apply(self):
        """Of the code that is in the folder now."""
        return self.args == ["apply", "-auto-approve"] and not self.interrupted

    @cached_property
    def plain(self):
        return plain.plan_for(self.world, self.project, self.intent, self.before)

    @cached_property
    def left(self):
        """Real objects that the state held before, and holds no more."""
        things = self.world.cloud.things
        return [things[id_] for id_ in sorted(self.before.ids - self.after.ids) if id_ in things]

    def things_at(self, addresses):
        things = self.world.cloud.things
        return [things[e.id] for e in self.before.instances if e.id in things and under(addresses, e.address)]


class World:
    def __init__(self, product, setup):
        self.product, self.folder, self.grace = product, product.new_folder(), setup["grace"]
        self.coordinator = product.coordinator(self.grace)
        self.state = self.coordinator.new_state()
        self.cloud = Cloud(self.folder / "cloud")
        self.env = product.env | {"CLOUD": str(self.cloud.folder)}
        self.projects = {}
        for name, (binary, hides_exit_2) in setup["projects"].items():
            self.new_project(name, binary, hides_exit_2)
        self.view = View.of(self.coordinator, self.state)
        self.last = self.refusal = None  # the last event, and the last that failed
        self.followed = None  # a refusal whose advice has been followed
        self.offered = defaultdict(list)  # by module, the outputs that its owner may have published
        self.whole = None  # the instances with which promise 7 was last checked
        self.dump, self.dumped_tokens = None, set()  # a backup of the database, and the tokens that it knows
        self.copy = None  # the shared file, as it once was
        self.violations, self.transcript, self.tally = [], [], Counter()

    def new_project(self, name, binary, hides_exit_2):
        shutil.rmtree(self.folder / name, ignore_errors=True)
        token = self.coordinator.token("apply", self.state, name)
        self.projects[name] = Project(name, binary, hides_exit_2, self.folder / name, token)

    def close(self):
        shutil.rmtree(self.folder)

    def ask(self, method, path, **options):
        return self.coordinator.admin(method, f"/v1/states/{self.state}/{path}", **options)

    def begin(self, project, args, **facts):
        """Checks out the project's code, and notes how things stand."""
        config = intent = None
        if project:
            config = copy.deepcopy(project.config)
            configs.write(project.folder, configs.files_of(project.config))
            manifest = configs.manifest(project.config, self.state, project.name, project.workspace)
            (project.folder / "polystate.toml").write_text(manifest)
            if args[0] in ("plan", "apply", "destroy"):
                is_saved = args[0] == "apply" and SAVED_PLAN in args
                intent = project.saved if is_saved else Intent(config, args)
        return Event(self, project, args, self.view, config, intent, **facts)

    def launch(self, launcher, project, args, answer=None, **env):
        env = {
            **self.env,
            "POLYSTATE_URL": self.coordinator.url,
            "POLYSTATE_STATE": self.state,
            "POLYSTATE_TOKEN": project.token if project else self.coordinator.admin_token,
            "POLYSTATE_TERRAFORM": self.product.wrappers[project.binary if project else "terraform"],
            "HIDE_EXIT_2": "1" if project and project.hides_exit_2 else "",
            "TF_CLI_ARGS": "-no-color",
            **env,
        }
        launcher.start(args, project.folder if project else self.folder, env, answer)

    def run(self, project, *args, **facts):
        """Runs `polystate ARGS` in a project's folder, or with None as the admin. Then checks the result."""
        event = self.begin(project, list(args), **facts)
        self.launch(self.product.foreground, project, event.args, event.answer)
        return self.end(event, self.product.foreground.finish())

    def as_admin(self, *args):
        """With no checks: the step makes them at its end."""
        self.launch(self.product.foreground, None, list(args))
        return self.product.foreground.finish()

    def meanwhile(self, *args):
        """Runs `polystate admin ARGS` inside another step, and returns what it printed."""
        ran = self.as_admin("admin", *args)
        self.transcript.append((f"{ADMIN}, meanwhile", ["admin", *args], ran))
        return ran.text

    def end(self, event, ran, mark=lambda built: None):
        """`mark` may note, before the checks, what became of the objects that the command built."""
        event.ran = ran
        if not self.grace and any(word.endswith("forget") for word in event.args):
            self.coordinator.wait_for_jobs()
        event.after = self.view = View.of(self.coordinator, self.state)
        event.built, event.destroyed = self.cloud.look()
        mark(event.built)
        self.transcript.append((event.project.name if event.project else ADMIN, event.args, ran))
        excuses.before_checks(event)
        self.violations += checks.run(event)
        excuses.after_checks(event)
        values.remember(event)
        self._remember(event)
        self.violations += checks.one_folder_plans_nothing(self)
        return event

    def _remember(self, event):
        project, self.last = event.project, event
        if not event.done and event.answer != "no":
            self.refusal = event
        if project and event.command not in ("plan", "state pull"):
            project.applied = None
        if not event.done or event.has("dry-run"):
            return
        if event.command == "plan" and f"-out={SAVED_PLAN}" in event.args:
            project.saved = event.intent
        if event.applies:
            project.keep_branch()
        if event.is_full_apply:
            project.applied, project.read = self.standing(project), self.readings(project)
        if event.command == "admin retire":
            # Its repo is gone. A new one takes the name.
            old = self.projects[event.operands[0]]
            excuses.abandon(self, old)
            self.new_project(old.name, old.binary, old.hides_exit_2)

    def standing(self, project):
        return (
            copy.deepcopy(project.config),
            self.view.claims_of(project.name),
            self.view.part_of(project.name),
        )

    def readings(self, project):
        """For each share that it uses, what its owner published it from. None where that is not known."""
        owners = {at: self.projects.get(self.view.owner(at)) for at in project.config.uses}
        return [
            (copy.deepcopy(owner.config.blocks[at]), owner.config.size, self.view.at(at))
            if owner
            and at in owner.config.blocks
            and owner.applied == self.standing(owner)
            and not self._is_withheld(project, owner, at)
            else None
            for at, owner in owners.items()
        ]

    def _is_withheld(self, project, owner, address):
        """In one folder it would read a secret that it is not given here."""
        reads = "secret" in project.config.reads.get(address, ["secret"])
        has_secret = "secret" in owner.config.blocks[address].body.outputs
        return reads and has_secret and project.name not in self.view.shared_with(address)

    def is_applied(self, project):
        if project.config == Config() and not self.view.claims_of(project.name):
            return True
        readings = self.readings(project)
        return project.applied == self.standing(project) and all(readings) and project.read == readings
