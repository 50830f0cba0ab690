"""Programs, libraries and Python packages for units to use, each of which gives a chosen number."""

import base64
import hashlib
import json
import subprocess
import sys

MAIN = '#include <stdio.h>\nint k(void);\nint main(void) { printf("%d\\n", k()); }\n'


def compile_c(source, output, *flags):
    output.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cc", "-o", output, "-xc", "-", *flags], input=source, text=True, check=True)
    return output


def build_library(folder, value):
    return compile_c(f"int k(void) {{ return {value}; }}", folder / "libk.so", "-shared", "-fPIC")


def build_program(path, library=None, static=None):
    """It prints the library's number, or else `static`."""
    if library:
        return compile_c(
            MAIN, path, f"-L{library.parent}", "-lk", f"-Wl,--enable-new-dtags,-rpath,{library.parent}"
        )
    return compile_c(f"{MAIN}int k(void) {{ return {static}; }}", path, "-static")


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def make_venv(folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return folder


def install_package(venv, source, how):
    """Leave the package `model` as pip would, with no build tools to fetch. Gives its module's file."""
    [site] = venv.glob("lib/python*/site-packages")
    module = (site if how in ("local", "index", "copied") else source) / "model/__init__.py"
    module.parent.mkdir(parents=True)
    module.write_text("K = 1\n")
    if how not in ("editable", "local", "index"):
        return module
    metadata = site / "model-1.dist-info"
    metadata.mkdir()
    installed = module
    if how == "editable":
        installed = site / "model.pth"
        installed.write_text(f"{source}\n")
    if how != "index":
        origin = {"url": source.as_uri(), "dir_info": {"editable": how == "editable"}}
        (metadata / "direct_url.json").write_text(json.dumps(origin))
    content = installed.read_bytes()
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
    (metadata / "RECORD").write_text(f"{installed.relative_to(site)},sha256={digest},{len(content)}\n")
    return module
