"""Real git repositories in a test's folder."""

import subprocess


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


def repository(folder):
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init")
    git(folder, "commit", "--allow-empty", "-m", "First")
    return folder


def worktree(main, folder):
    git(main, "worktree", "add", str(folder))
    return folder


def with_work_to_lose(folder):
    """The repository in which the packs' examples are judged."""

    def write(text, *names):
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)

    repository(folder)
    write("first\n", "README.md", "src/cart.py", "src/tax.py", ".env.example", ".env", "dist/app.js")
    write(".env\ndist\ndata\n", ".gitignore")
    git(folder, "add", "--all")
    git(folder, "commit", "-m", "Start")
    git(folder, "switch", "-c", "idea")
    git(folder, "commit", "--allow-empty", "-m", "An idea")
    git(folder, "switch", "-")
    write("set aside\n", "README.md")
    git(folder, "stash")
    write("not committed\n", "src/cart.py", "draft.md")
    return folder
