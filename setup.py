"""Builds the Cython extension. Every file in _ext/kernels is built for each instruction set."""

import os
import re
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup

EXT = Path("gradarray/_ext")

# No -march=native (wheels must travel) and no -ffast-math (it removes finiteness checks).
# Without the two math flags, loops with sqrt or a select do not vectorise.
FLAGS = [
    "-O3",
    "-g0",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-strict-aliasing",
    "-Wno-unused-function",
    "-Werror=incompatible-pointer-types",  # as it is by default from GCC 14
]
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
    "binding": False,
}

PLATFORM = sysconfig.get_platform()
WINDOWS = PLATFORM.startswith("win")
# What to install, by the first word of the platform's name.
ADVICE = {
    "win": "MSVC cannot build it, so put the 64-bit GCC of MinGW-w64 (12 or newer) on PATH, "
    "for example with `winget install BrechtSanders.WinLibs.POSIX.UCRT`",
    "macosx": "install Apple's Clang with `xcode-select --install`",
}


def check_compiler():
    """Whether the C compiler is Clang. The build stops here unless it is that or GCC."""
    compiler = os.environ.get("CC") or sysconfig.get_config_var("CC") or "gcc"
    command = [*shlex.split(compiler), "-dM", "-E", "-x", "c", "-"]
    try:
        listing = subprocess.run(command, input=b"", capture_output=True).stdout
    except OSError:
        listing = b""
    macros = dict(re.findall(rb"#define (\w+) (\d+)", listing))
    is_clang, gcc_version = b"__clang__" in macros, int(macros.get(b"__GNUC__", 0))
    # This also rules out Cygwin's GCC, the 32-bit MinGW, and a Clang that stands in for MSVC.
    suits_windows = b"__MINGW64__" in macros and (is_clang or gcc_version >= 12)
    if not (suits_windows if WINDOWS else gcc_version):
        advice = ADVICE.get(PLATFORM.partition("-")[0], "install GCC or Clang, or name one in CC")
        sys.exit(f"gradarray found no suitable C compiler ({compiler!r} was tried): {advice}.")
    return is_clang


is_clang = check_compiler()
build_options = {"parallel": os.cpu_count()}
if WINDOWS:
    # Python supplies the first two flags elsewhere, and its headers define MS_WIN64 only for MSVC.
    FLAGS += ["-fwrapv", "-DNDEBUG", "-DMS_WIN64="]
    # Python does not look for GCC's DLLs on PATH. GA_LIBM in platform.h needs Windows' C runtime.
    LINK_FLAGS = ["-static-libgcc", "-lucrt", "-s"]
    if not is_clang:
        # GCC spills AVX registers with aligned moves, to a stack that it cannot align on Windows.
        FLAGS.append("-Wa,-muse-unaligned-vector-move")
    if sys.platform == "win32":
        build_options["compiler"] = "mingw32"  # the default is MSVC
else:
    FLAGS.append("-pthread")
    LINK_FLAGS = ["-pthread", "-lm"]

instruction_sets = {"": []}
if PLATFORM.endswith(("x86_64", "amd64")) and "arm64" not in os.environ.get("ARCHFLAGS", ""):
    instruction_sets["_avx2"] = ["-mavx2", "-mfma", "-mf16c"]


def extensions(folder, suffix="", flags=(), pattern="*.pyx"):
    modules = [
        Extension(
            ".".join(source.with_suffix("").parts) + suffix,
            [str(source)],
            include_dirs=[str(EXT), np.get_include()],
            depends=[str(header) for header in EXT.glob("*.h")],
            define_macros=[
                ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
                *[(f"GRADARRAY_BUILT{name.upper()}", "1") for name in instruction_sets if name],
            ],
            extra_compile_args=[*FLAGS, *flags],
            extra_link_args=LINK_FLAGS,
        )
        for source in sorted(folder.glob(pattern))
    ]
    return cythonize(modules, build_dir=f"build/cython{suffix}", compiler_directives=DIRECTIVES)


ext_modules = extensions(EXT)
for suffix, flags in instruction_sets.items():
    ext_modules += extensions(EXT / "kernels", suffix, flags)
if "_avx2" in instruction_sets:
    wide = [f"-mavx512{part}" for part in ("f", "dq", "bw", "vl")] + ["-mprefer-vector-width=512"]
    flags = [*instruction_sets["_avx2"], *wide]
    for source in ("elementwise.pyx", "executor.pyx"):
        ext_modules += extensions(EXT / "kernels", "_avx512", flags, source)

setup(ext_modules=ext_modules, options={"build_ext": build_options})
