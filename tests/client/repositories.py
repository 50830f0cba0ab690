"""Folders and git repositories to take snapshots of."""

import os
import subprocess

KEY = "-----BEGIN OPENSSH PRIVATE " + "KEY-----\nbm90IGEga2V5\n"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def git(folder, *arguments):
    settings = [
        "user.name=Test",
        "user.email=test@localhost",
        "init.defaultBranch=main",
        "protocol.file.allow=always",
    ]
    argv = ["git", *(word for setting in settings for word in ("-c", setting)), *arguments]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.run(
        argv, cwd=folder, env=env, check=True, capture_output=True, text=True
    ).stdout.strip()


def repository(folder, files):
    write(folder, files)
    for step in (["init"], ["add", "-A"], ["commit", "-m", "Start"]):
        git(folder, *step)
    return folder
