"""setuptools' build backend, plus the start-up file that lets stock lm-eval find the plugin.

setuptools has no setting that puts a `.pth` file into both ordinary and editable wheels.
"""

import base64
import hashlib
import zipfile
from pathlib import Path
from typing import Any

from setuptools import build_meta
from setuptools.build_meta import *  # noqa: F403 (every other hook is setuptools' own)

# The name sorts after `__editable__*.pth`, which has to run first.
PTH_NAME = "lm_eval_mless.pth"
PTH_CONTENT = b"import lm_eval_mless.autoload; lm_eval_mless.autoload.install()\n"


def build_wheel(wheel_directory: str, *args: Any, **kwargs: Any) -> str:
    return _add_pth(wheel_directory, build_meta.build_wheel(wheel_directory, *args, **kwargs))


def build_editable(wheel_directory: str, *args: Any, **kwargs: Any) -> str:
    return _add_pth(wheel_directory, build_meta.build_editable(wheel_directory, *args, **kwargs))


def _add_pth(directory: str, name: str) -> str:
    path = Path(directory, name)
    with zipfile.ZipFile(path) as wheel:
        members = [(info, wheel.read(info)) for info in wheel.infolist()]
    checksum = base64.urlsafe_b64encode(hashlib.sha256(PTH_CONTENT).digest()).rstrip(b"=").decode()
    with zipfile.ZipFile(path, "w") as wheel:
        pth = zipfile.ZipInfo(PTH_NAME)
        pth.external_attr = 0o100644 << 16
        wheel.writestr(pth, PTH_CONTENT)
        for info, content in members:
            if info.filename.endswith(".dist-info/RECORD"):
                content = f"{PTH_NAME},sha256={checksum},{len(PTH_CONTENT)}\n".encode() + content
            wheel.writestr(info, content)
    return name
