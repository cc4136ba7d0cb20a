"""A build with an unsuitable compiler stops at once, and says what to install."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

OLD_MINGW = "#define __GNUC__ 5\n#define __MINGW64__ 1"


@pytest.mark.skipif(sys.platform == "win32", reason="pretends to build for other platforms")
@pytest.mark.parametrize(
    ("platform", "compiler", "advice"),
    [
        ("win-amd64", "cl.exe", "MinGW-w64"),
        ("win-amd64", f"sh -c 'echo \"{OLD_MINGW}\"'", "12 or newer"),
        ("macosx-11.0-arm64", "false", "xcode-select"),
        ("linux-x86_64", "no-such-cc", "GCC or Clang"),
    ],
    ids=["MSVC", "old MinGW", "macOS", "Linux"],
)
def test_an_unsuitable_compiler_gets_one_sentence(platform, compiler, advice):
    pytest.importorskip("Cython")
    result = subprocess.run(
        [sys.executable, "setup.py", "build_ext"],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"_PYTHON_HOST_PLATFORM": platform, "CC": compiler},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode == 1
    (sentence,) = result.stderr.splitlines()
    assert advice in sentence
