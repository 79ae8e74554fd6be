"""How to install what is optional."""

import importlib.util
import sys
from collections.abc import Iterable


def install_command(requirements: Iterable[str]) -> str:
    """Not `qpbridge[extra]`: qpbridge comes from a clone, and on an index that name may be a stranger's."""
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    pip = f"{python} -m pip install" if importlib.util.find_spec("pip") else f"uv pip install -p {python}"
    return " ".join([pip, *(f'"{requirement}"' for requirement in requirements)])
