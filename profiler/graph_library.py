"""networkx, which is imported at its first use. It takes 11 MB, and watching a healthy server does not need it."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from networkx import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        return getattr(import_module("networkx"), name)
