"""What `workspace select` and `init -backend-config` have chosen in a folder. It is kept in Terraform's data folder."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

_WORKSPACE = "environment"  # Terraform's own file
_BACKEND = "polystate-environment"


def data_dir() -> str:
    """Relative to the root module."""
    return os.path.normpath(os.environ.get("TF_DATA_DIR") or ".terraform")


def make_data_dir(folder: Path) -> Path:
    data = folder / data_dir()
    if not data.exists():
        data.mkdir(parents=True, exist_ok=True)
        (data / ".gitignore").write_text("*\n")
    return data


@dataclass(frozen=True)
class Selection:
    workspace: str
    backend: tuple[str, ...]  # the environments that the last -backend-config fits

    @classmethod
    def read(cls, folder: Path) -> Self:
        workspace, backend = (
            file.read_text("utf-8-sig", "replace").strip() if file.is_file() else ""
            for file in (folder / data_dir() / name for name in (_WORKSPACE, _BACKEND))
        )
        return cls(workspace, tuple(backend.split()))

    def save(self, folder: Path) -> None:
        for name, text in ((_WORKSPACE, self.workspace), (_BACKEND, " ".join(self.backend))):
            if text:
                (make_data_dir(folder) / name).write_text(text)
            else:
                (folder / data_dir() / name).unlink(missing_ok=True)

    @property
    def workspace_in_force(self) -> str:
        return os.environ.get("TF_WORKSPACE") or self.workspace
