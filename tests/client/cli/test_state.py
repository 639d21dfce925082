"""`polystate state`, and the other commands that read or edit a project's part."""

from tests.support.repos import call


def test_state_commands_work_on_the_projects_part(team):
    team.repo("proxy", call("proxy")).apply()
    nexus = team.repo(
        "nexus", call("nexus") + 'resource "terraform_data" "found" {}\noutput "o" { value = "text" }'
    )
    nexus.run("import", "terraform_data.found", "existing-id")
    assert "1 added" in nexus.apply()

    assert nexus.run("state", "list").out.split() == [
        "terraform_data.found",
        "module.nexus.terraform_data.server",
    ]
    assert "existing-id" in nexus.run("state", "show", "terraform_data.found")
    assert "module.proxy" not in nexus.run("show")
    assert nexus.run("output", "-raw", "o").out == "text"
    before = nexus.run("state", "pull").out

    nexus.run("state", "mv", "module.nexus", "module.free")
    assert team.owners()["module.free"] == "nexus"
    nexus.run("state", "rm", "-dry-run", "terraform_data.found")
    assert "terraform_data.found" in team.entries()
    nexus.run("state", "rm", "terraform_data.found")
    assert list(team.entries()) == ["module.free.terraform_data.server", "module.proxy.terraform_data.server"]

    nexus.run("state", "push", "-", input=before, code=1)
    assert "belongs to project proxy" in nexus.run(
        "state", "push", "-force", "-", input=team.pull().decode(), code=3
    )
    nexus.run("state", "push", "-force", "-", input=before)
    nexus.plan()
