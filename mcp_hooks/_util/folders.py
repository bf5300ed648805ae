"""The folder that holds a database and the files beside it."""

from pathlib import Path


def make_private_folder(folder: Path) -> None:
    """Make a folder that only this user can enter and that git ignores. One that exists is left as it is."""
    if not folder.exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n", "utf-8")
