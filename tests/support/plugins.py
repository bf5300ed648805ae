"""Installs plugins in a project."""

import textwrap


def install(project, **sources):
    (project.folder / "plugins").mkdir(exist_ok=True)
    for name, source in sources.items():
        (project.folder / f"plugins/{name}.py").write_text(textwrap.dedent(source))
