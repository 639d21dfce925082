"""The code and the manifest that a run was opened for. Its scope fits those, and no others."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from polystate import manifest
from polystate._code import code, generated
from polystate._code.code import Module
from polystate_core import guard


def manifest_text(folder: Path) -> bytes:
    """A program may have built its manifest without a file."""
    file = manifest.path(folder)
    return file.read_bytes() if file.is_file() else b""


@dataclass(frozen=True)
class OpenedCode:
    root: Module
    manifest: bytes
    tofu: bool

    def check_folder(self, *, ignoring: Collection[Path] = ()) -> None:
        files = code.files(self.root.folder, tofu=self.tofu)
        self.check({file.name: file.read_bytes() for file in files if file not in ignoring})

    def check(self, root_files: Mapping[str, bytes]) -> None:
        folder = self.root.folder
        name = manifest.path(folder).name
        opened = {file.name: text for file, text in self.root.sources.items()} | {name: self.manifest}
        ours = {generated.OVERRIDE, generated.EXPORTS} - opened.keys()
        found = {each: text for each, text in root_files.items() if each not in ours}
        guard.check_same_code(opened, found | {name: manifest_text(folder)})
