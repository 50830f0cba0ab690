"""The other OS user that units run as, under `--run-as`."""

import os
import pwd
from dataclasses import dataclass

from workers.settings import CannotStart


@dataclass(frozen=True)
class Account:
    name: str
    uid: int
    gid: int
    groups: list[int]
    home: str

    @property
    def variables(self) -> dict[str, str]:
        return {"HOME": self.home, "USER": self.name, "LOGNAME": self.name}


def find_account(name: str) -> Account | None:
    if not name:
        return None
    try:
        user = pwd.getpwuid(int(name)) if name.isdigit() else pwd.getpwnam(name)
    except KeyError:
        raise CannotStart(f'--run-as: this machine has no user "{name}"') from None
    if user.pw_uid == os.geteuid():
        return None
    if os.geteuid() != 0:
        raise CannotStart("--run-as needs the worker to run as root")
    return Account(
        user.pw_name, user.pw_uid, user.pw_gid, os.getgrouplist(user.pw_name, user.pw_gid), user.pw_dir
    )


def check_reach(account: Account, folder: os.PathLike[str]) -> None:
    """Refuse a folder for units that their user can't enter."""
    path = os.fspath(folder)
    while path != "/":
        info = os.stat(path)
        shift = 6 if info.st_uid == account.uid else 3 if info.st_gid in account.groups else 0
        if not info.st_mode >> shift & 1:
            raise CannotStart(
                f"--run-as: {account.name} can't enter {path}; give --scratch a folder that it can reach"
            )
        path = os.path.dirname(path)
