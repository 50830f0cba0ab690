"""Signs, in a command or a script, that it goes by files' times or by the source's version."""

import posixpath
import re

from workers.protocol.orders import Work

_MAKEFILES = ("Makefile", "makefile", "GNUmakefile", "CMakeLists.txt", "configure")
_COMMENT = re.compile(r"(?:^|\s)#\s.*")
_MAKE = re.compile(r"\bg?make\b")
_GOES_BY_TIMES = re.compile(
    r"\b(?:wmake|Allwmake|cmake|ninja|meson|snakemake|scons|cargo|fpm|latexmk|rake|doit|ruffus"
    r"|build_ext|cythonize|pyximport|getmtime|st_mtime(?:_ns)?|mtime|last_write_time)\b"
    r"|\s-(?:nt|ot|newer)\s|\bls\s+-\w*t|\bcp\s+-[a-zA-Z]*u"
)
_VERSION = re.compile(
    r"SIMWEB_(?:COMMIT|DESCRIBE|PACKAGE_VERSION)|setuptools[_-]scm|use_scm_version|hatch-vcs"
)


def command_text(work: Work) -> str:
    return "\n".join([" ".join(work.run or ()), work.shell or "", work.environment.setup, *work.env.values()])


def is_makefile(path: str) -> bool:
    """Or a file from which one is made."""
    name = posixpath.basename(path)
    return name in _MAKEFILES or name.startswith("Makefile.") or name.endswith((".mk", ".mak", ".make"))


def reads_times(text: str, has_makefile: bool) -> bool:
    """With no makefile about, "make" is only a word."""
    code = _COMMENT.sub("", text)
    return bool(_GOES_BY_TIMES.search(code) or (has_makefile and _MAKE.search(code)))


def reads_version(text: str) -> bool:
    return bool(_VERSION.search(text))
