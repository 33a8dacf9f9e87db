"""The optional dependencies, by the extra in pyproject.toml that installs them."""

from importlib.util import find_spec

from monitor.errors import UsageError

MODULES = {
    "embeddings": ("sentence_transformers", "sklearn"),
    "learn": ("bs4", "markdownify", "pypdf"),
    "mcp": ("mcp",),
}


def has_extra(name: str) -> bool:
    return all(map(find_spec, MODULES[name]))


def require_extra(name: str) -> None:
    if not has_extra(name):
        raise UsageError(
            f"This needs pgmedic's optional {name} packages: in its source folder, "
            f"repeat your install command with '.[{name}]', as in pipx install --force '.[{name}]'."
        )
