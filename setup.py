"""Builds the Cython extension. Every file in _ext/kernels is built for each instruction set."""

import os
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
    "-pthread",
]
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
    "binding": False,
}

instruction_sets = {"": []}
if sysconfig.get_platform().endswith("x86_64") and "arm64" not in os.environ.get("ARCHFLAGS", ""):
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
            extra_link_args=["-pthread"],
            libraries=["m"],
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

setup(ext_modules=ext_modules, options={"build_ext": {"parallel": os.cpu_count()}})
