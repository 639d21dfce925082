"""The tutorial, as it is written. Each block of text is in what the commands before it print."""

import re

from tests.support import tools
from tests.support.repos import run

PAGE = (tools.ROOT / "docs" / "tutorial.md").read_text()
STEPS = re.findall(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)\n```)?", PAGE, re.DOTALL)


def test_tutorial_does_what_it_says(start_coordinator, tmp_path):
    coordinator = start_coordinator(POLYSTATE_ADMIN_TOKEN=None)
    [export] = re.findall(r"export POLYSTATE_URL.*", coordinator.log)
    env = tools.offline_env(tmp_path) | {"TF_CLI_ARGS": "-no-color"}
    env["PATH"] = f"{tools.TOOLS / 'terraform' / 'bin'}:{tools.POLYSTATE.rpartition('/')[0]}:{env['PATH']}"
    script = "exec 2>&1\n" + "echo =====\n".join(commands for commands, _ in STEPS)

    printed = run(["bash", "-ec", f"{export}\n{script}"], cwd=tools.ROOT, env=env).out.split("=====\n")

    assert len(STEPS) == PAGE.count("```sh") and sum(bool(text) for _, text in STEPS) == PAGE.count("```text")
    for (commands, expected), output in zip(STEPS, printed, strict=True):
        assert expected in output, commands + output
