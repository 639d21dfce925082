"""All that the released coordinator stored opens in this one."""

import sqlite3
from contextlib import closing

import pytest

from polystate_core.errors import Refused, WrongMoment
from polystate_core.listings import Assignment, Mending
from polystate_core.webhooks import NewWebhook
from tests.support import tools
from tests.support.processes import refusing_port
from tests.support.repos import call, consumer, run
from tests.support.simulated import contents_of

LISTINGS = ("owners", "projects", "history", "runs", "conflicts")


@pytest.mark.slow
@pytest.mark.parametrize("stack", ["folder", "production"])
def test_upgrade_keeps_everything(request, stack, released, start_coordinator, make_team):
    env = request.getfixturevalue("production_env") if stack == "production" else {}
    coordinator = start_coordinator(program=released, **env)
    team = make_team(coordinator, client=released)
    platform, proxy = team.platform(), team.consumer("proxy")
    proxy.apply()
    proxy.write(consumer("proxy", size='"large"')).plan("-out=saved", code=2)
    a, b, c = (coordinator.project(team.state, name) for name in "abc")
    a.apply({"module.old": "first", "module.offered": "second"})
    version = team.listing("history")[0]["version"]
    spent = [{"source": "module.old", "to": "module.new"}]
    a.apply({"module.new": "first", "module.offered": "second"}, moved=spent)
    a.release("module.offered", to="c")
    kept = b.open(["module.b"])
    with pytest.raises(WrongMoment):
        kept.write({"module.b": "kept", "module.stray": "stray"})
    kept.finish("failed")
    running = c.open(["module.c"])
    running.read()
    before = {name: team.listing(name) for name in LISTINGS}, team.pull()

    coordinator.program = team.client = tools.POLYSTATE
    coordinator.restart()

    for name, rows in before[0].items():
        now = team.listing(name)
        assert [{key: row[key] for key in was} for was, row in zip(rows, now, strict=True)] == rows
    assert team.pull() == before[1]
    assert [each.projects for each in coordinator.api.audit(project="c", kind="offer")] == [["a", "c"]]
    running.write({"module.c": "third"})
    running.finish()
    assert "1 changed" in proxy.run("apply", "saved")
    assert "used by proxy" in platform.write(call("base", "./base")).run("destroy", "-auto-approve", code=3)
    with pytest.raises(Refused, match="moved away"):
        a.open(["module.old"])
    b.recover(kept.id)
    c.register(["module.c", "module.offered"])
    coordinator.admin("POST", f"/v1/states/{team.state}/restore", {"project": "a", "version": version})
    assert (a.read(), b.read()) == ({"module.old": "first"}, {"module.b": "kept", "module.stray": "stray"})
    assert contents_of(team.pull())["module.offered"] == "second"
    assert team.conflicts() == []


def test_released_process_still_serves_after_the_migration(released, start_coordinator):
    coordinator = start_coordinator(program=released)
    state = coordinator.new_state()

    def lose_a_run(name):
        lost = coordinator.project(state, name).open([f"module.{name}"])
        coordinator.admin("POST", f"/v1/states/{state}/runs/{lost.id}/unlock")
        return lost

    def is_warned_of(lost):
        [note] = lost.project.open([f"module.{lost.project.name}"], mode="plan").grant["notes"]
        return note.startswith(f"Run {lost.id} of") and note.endswith(f"polystate recover {lost.id}")

    before = lose_a_run("a")
    run([tools.POLYSTATE, "migrate"], env=coordinator.env)
    after = lose_a_run("b")
    assert is_warned_of(before)

    coordinator.program = tools.POLYSTATE
    coordinator.restart()
    assert is_warned_of(before) and is_warned_of(after)


def test_upgrade_keeps_webhooks_and_counts_and_reuses_no_id(released, start_coordinator):
    coordinator = start_coordinator(program=released)
    coordinator.project(coordinator.new_state("prod"), "a").apply({"module.a": "1"})
    with refusing_port() as port:
        asked = NewWebhook(f"http://127.0.0.1:{port}")
        staying, removed = (coordinator.api.add_webhook(asked).id for _ in range(2))
        coordinator.api.remove_webhook(removed)

        coordinator.program = tools.POLYSTATE
        coordinator.restart()

        added = coordinator.api.add_webhook(asked).id
    assert [row.id for row in coordinator.api.webhooks()] == [staying, added]
    assert added != removed
    assert b'polystate_runs_total{state="prod",status="done"} 1' in coordinator.api.call("GET", "/metrics")
    assert all(row.ok for row in coordinator.api.check())


@pytest.mark.thorough
def test_second_upgrade_after_a_rollback_keeps_what_was_done_meanwhile(released, start_coordinator, tmp_path):
    coordinator = start_coordinator(program=released)
    a, records = (
        coordinator.project(coordinator.new_state("prod"), "a"),
        coordinator.folder / "data" / "records.sqlite",
    )
    a.apply({"module.a": "1", "module.old": "live"})

    def restart(program, source=None, target=None):
        coordinator.stop()
        if source:
            with closing(sqlite3.connect(source)) as one, closing(sqlite3.connect(target)) as other:
                one.backup(other)
        coordinator.program = program
        coordinator.start()

    restart(tools.POLYSTATE, records, tmp_path / "dump")
    a.release("module.old", forget=True)
    restart(released, tmp_path / "dump", records)
    coordinator.api.assign("prod", Assignment("module.old", "b"))
    restart(tools.POLYSTATE)

    coordinator.api.mend_state("prod", Mending())

    assert {row.address: row.project for row in coordinator.api.owners("prod")} == {
        "module.a": "a",
        "module.old": "b",
    }
    assert coordinator.api.leftovers("prod") == []
