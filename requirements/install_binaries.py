"""Install groups of binaries.toml from conda-forge: install_binaries.py FOLDER GROUP..."""

import asyncio
import shutil
import sys
import tomllib
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def install_all(folder: Path, wanted: dict[str, list[str]]) -> None:
    cache = folder.parent / "cache"
    gateway = Gateway(cache_dir=cache)
    for name, specs in wanted.items():
        stamp = folder / name / "installed.txt"
        if stamp.exists() and stamp.read_text() == str(specs):
            continue
        print(f"Installing {', '.join(specs)}", file=sys.stderr, flush=True)
        records = await solve(
            ["conda-forge"], specs, gateway=gateway, virtual_packages=VirtualPackage.detect()
        )
        shutil.rmtree(folder / name, ignore_errors=True)
        await install(records, folder / name, cache_dir=cache, show_progress=False)
        stamp.write_text(str(specs))


if __name__ == "__main__":
    groups = tomllib.loads(Path(__file__).with_name("binaries.toml").read_text())
    chosen = {name: specs for group in sys.argv[2:] for name, specs in groups[group].items()}
    asyncio.run(install_all(Path(sys.argv[1]), chosen))
