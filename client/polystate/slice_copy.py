"""Terraform's commands that need only a state: run on a private copy of the slice, with no `init`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from polystate.results import TerraformFailed
from polystate.run import Run
from polystate.terraform import Terraform
from polystate_core import statefile


def work_on(run: Run, terraform: Terraform, args: Sequence[str], *, echo: bool, upload: bool) -> str:
    """Returns what the command printed."""
    served = run.read_slice()
    with TemporaryDirectory(prefix="polystate-") as folder:
        copy = Path(folder) / "terraform.tfstate"
        copy.write_bytes(served)
        done = terraform.run(args, cwd=copy.parent, env={"TF_WORKSPACE": "default"}, echo=echo)
        if done.code:
            said = "." if echo else f":\n{done.stderr.decode(errors='replace').strip()}"
            raise TerraformFailed(f"{terraform.name} failed{said}", "Nothing was changed.")
        edited = copy.read_bytes()
    if upload and edited != served:
        # `state push -force` brings its own lineage and serial, which the slice must not take.
        before = statefile.parse(served)
        run.upload(
            replace(statefile.parse(edited), lineage=before.lineage, serial=before.serial + 1).render()
        )
    return done.stdout.decode(errors="replace")
