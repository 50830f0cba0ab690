"""Folders as mappings, to compare them byte for byte. A link is its target as text."""

import os
from pathlib import Path


def read_tree(root):
    found = {}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(folder, name) for name in folders + files if name != ".git"):
            if path.is_symlink():
                found[str(path.relative_to(root))] = os.readlink(path)
            elif path.is_file():
                found[str(path.relative_to(root))] = path.read_bytes(), bool(path.stat().st_mode & 0o100)
    return found


def write_tree(root, tree):
    for name, item in tree.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(item, str):
            path.symlink_to(item)
        else:
            path.write_bytes(item[0])
            path.chmod(0o755 if item[1] else 0o644)
    return root
