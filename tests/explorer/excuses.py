"""What people do on purpose. It is told from the command line, so advice is judged like any other step."""

import re

from tests.explorer import plain
from tests.explorer.addresses import covers, overlaps

_LIFTED = re.compile(r"tombstone at (\S+) is lifted")
_TAKEN_AWAY = re.compile(r"takes away (module\.\w+)")
_BUILT_ON = re.compile(r" on (module\.\w+)=")


def forgotten_by_plan(event):
    """The ids that the `removed` blocks of the planned code give up."""
    try:
        return {change.id for change in event.plain if change.action in ("remove", "forget")}
    except plain.Rejected:
        return set()


def write_off(things):
    """Nobody has a record of them any more, so nobody can be blamed for building them again."""
    for thing in things:
        thing.may_leave, thing.waits_in, thing.guarded = True, None, set()


def abandon(world, project):
    """Its errored.tfstate goes with its repo. A kept write does not."""
    run = project.interrupted
    if run and not world.view.kept_write(run.id):
        write_off(thing for thing in world.cloud.things.values() if thing.waits_in == run.id)


def _given_up(event):
    """The objects that this command may take out of the state."""
    command, project, things = event.command, event.project, event.world.cloud.things
    if event.applies:
        return [thing for thing in event.left if thing.id in forgotten_by_plan(event)]
    if not event.done or event.has("dry-run"):
        return []
    if command in ("state rm", "admin forget") or (command == "release" and event.has("forget")):
        return event.things_at(event.operands)
    if command == "admin retire" and event.has("forget"):
        return event.things_at(event.before.claims_of(event.operands[0]))
    if command == "admin restore" and event.has("project"):
        return _leaving(event, event.args[event.args.index("--project") + 1])
    if command == "state push" and not (event.advised and "terraform.tfstate" in event.args):
        # Without -force, only what the copy held when it was pulled was dropped knowingly.
        known = project.pulled or ()
        return [thing for thing in _leaving(event, project.name) if event.has("force") or thing.id in known]
    if command == "recover":
        chosen = event.things_at(event.operands[1:])
        forgets = project.interrupted.forgets if project.interrupted else ()
        return [
            thing
            for thing in things.values()
            if thing in event.left and (thing in chosen or thing.id in forgets)
        ]
    return []


def _leaving(event, project):
    return [thing for thing in event.left if event.before.owner(thing.address) == project]


def _end_writes(event):
    """Discarding a write, or choosing against a part of it, gives up what it built."""
    if not event.done or event.has("dry-run"):
        return
    for thing in event.world.cloud.things.values():
        run = thing.waits_in
        if not run or thing.id in event.after.ids:
            continue
        if event.command == "admin resolve":
            if (conflict := event.before.kept_write(run)) and str(conflict["id"]) in event.operands:
                write_off([thing])
        elif event.command == "recover" and run in event.operands:
            chosen = any(overlaps(at, thing.address) for at in event.operands[1:])
            if event.has("discard") or chosen:
                write_off([thing])


def _unguard(things, address):
    for thing in things:
        thing.guarded = {at for at in thing.guarded if not overlaps(address, at)}


def before_checks(event):
    for thing in _given_up(event):
        thing.may_leave = True
    _end_writes(event)
    if event.command == "recover":
        write_off(thing for thing in event.left if thing in event.things_at(event.operands[1:]))
    for address in _LIFTED.findall(event.ran.text):
        _unguard(event.world.cloud.things.values(), address)
    if event.has("allow-dependents") and (event.done or event.interrupted) and event.command != "plan":
        # Consent covers the shares that the command named. The release names none.
        named = set(_TAKEN_AWAY.findall(event.ran.text))
        for thing in event.world.cloud.things.values():
            thing.built_on = thing.built_on - named if named else set()


def after_checks(event):
    """Follows each object to where the state has it now."""
    things, project = event.world.cloud.things, event.project
    earlier = {each.id: each for each in event.before.instances}
    claims = [*event.before.claims, *event.after.claims]
    built = {thing.id for thing in event.built}
    for each in event.after.instances:
        was, thing = earlier.get(each.id), things.get(each.id)
        if each.id not in built and (not was or was.address != each.address):
            _unguard(things.values(), each.address)  # a tombstone goes when an object is brought to it
            if was and thing and any(covers(at, was.address) and covers(at, each.address) for at in claims):
                thing.guarded.discard(was.address)  # a move inside one claim leaves none
    for each in event.after.instances:
        was, thing = earlier.get(each.id), things.get(each.id)
        if not thing:
            continue
        owner = event.after.owner(each.address)
        if event.applies and was and was.address != each.address:
            project.vacated.add(was.address)
        thing.address, thing.waits_in, thing.left_by = each.address, None, ""
        thing.guarded.add(each.address)
        thing.may_leave &= not owner
        if not was or was.setting != each.setting:
            is_new = event.applies and event.done and not event.interrupted
            thing.built_on = set(_BUILT_ON.findall(each.setting)) if is_new else set()
        if event.applies and event.done and owner == project.name and not event.intent.targets:
            thing.built_on &= set(event.intent.config.uses)
        thing.built_on = {
            at
            for at in thing.built_on
            if owner and at in event.after.claims and event.after.owner(at) != owner
        }
    for thing in event.left:
        thing.built_on, thing.left_by = set(), event.command
        if event.applies:
            project.vacated.add(thing.address)
    for each in event.world.projects.values():
        if each.interrupted and not (each.errored or event.after.kept_write(each.interrupted.id)):
            each.interrupted = None
