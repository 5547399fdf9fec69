"""Finds the files whose edit changes a Python package while its version stays the same."""

import os

from runic_mcp.stamps import Stamps, stamp, take_stamps

_NOT_SOURCE = frozenset({"__pycache__", "build", "dist", "node_modules", "tests"})
_DATA_FOLDER_ENTRIES = 50


def stamp_python_tree(root: str) -> tuple[Stamps, Stamps]:
    """Stamps of the `.py` files below `root`, and of the folders in which more could appear."""
    files: Stamps = {}
    folders: Stamps = {root: stamp(root)}
    for folder, subfolders, names in os.walk(root):
        sources = [name for name in names if name.endswith(".py")]
        holds_data = not sources and len(names) + len(subfolders) > _DATA_FOLDER_ENTRIES
        if folder != root and (holds_data or "pyvenv.cfg" in names):
            subfolders.clear()
            del folders[folder]
            continue
        subfolders[:] = [name for name in subfolders if name not in _NOT_SOURCE and not name.startswith(".")]
        folders |= take_stamps(os.path.join(folder, name) for name in subfolders)
        files |= take_stamps(os.path.join(folder, name) for name in sources)
    return files, folders
