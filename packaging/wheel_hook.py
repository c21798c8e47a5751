"""Builds irc with make when a wheel is built, and puts it in the wheel."""

import os
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BuildHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build = os.environ.get("BUILD", "build")
        command = ["make", f"-j{os.cpu_count()}", f"BUILD={build}", "wheel-tools"]
        subprocess.run(command, cwd=self.root, check=True)
        build_data["force_include"][str(Path(build, "wheel-tools"))] = "irc_command/bin"
        # The wheel has no extension module, so it serves every version of Python.
        build_data["tag"] = f"py3-none-{sysconfig.get_platform().replace('-', '_')}"
        build_data["pure_python"] = False
