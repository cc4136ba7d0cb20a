"""The .cu files compile, ahead of time with nvcc and as CuPy compiles them, with NVRTC."""

import ctypes
import importlib.metadata
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from optimizer_table import SETTINGS

import gradarray as ga
from gradarray._backends.cpu import variant_of
from gradarray._backends.cuda import arguments, dense, launcher

every_file = pytest.mark.parametrize(
    ("file", "name", "work"),
    [
        *((file, None, None) for file in sorted(set(launcher.FILES.values()) - {"dense.cu"})),
        *(("dense.cu", name, work) for name in SETTINGS for work in ("float", "double")),
    ],
)


def code_of(file, name, work):
    """dense.cu is compiled for an optimizer's last settings in the table."""
    if name is None:
        return launcher.source(file)
    rule = getattr(ga, name)(np.ones(1), **SETTINGS[name][-1])._rule
    variant, constants = variant_of(rule)
    struct = arguments.dense_job(len(rule.slots), len(constants))
    return dense.macros_for(variant, work, len(rule.slots), struct) + launcher.source(file)


def kernels_in(file):
    return {name for name, where in launcher.FILES.items() if where == file}


@every_file
def test_nvcc_compiles_without_warnings_or_local_memory(file, name, work, tmp_path, monkeypatch):
    monkeypatch.delenv("LD_PRELOAD", raising=False)  # nvcc crashes under AddressSanitizer
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not on the PATH")
    source = tmp_path / file
    source.write_text(code_of(file, name, work), "utf-8")
    options = ["-arch=sm_90", "-cubin", "-Xptxas=-v", "--Werror=all-warnings", *launcher.OPTIONS]
    done = subprocess.run(
        ["nvcc", *options, source, "-o", tmp_path / "out"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert set(re.findall(r"entry function '(\w+)'", done.stderr)) == kernels_in(file)
    # A stack frame would mean that each thread copies the 4 KB argument, or spills registers.
    assert set(re.findall(r"(\d+) bytes stack frame", done.stderr)) == {"0"}


@pytest.fixture(scope="module")
def nvrtc():
    try:
        files = importlib.metadata.files("nvidia-cuda-nvrtc")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("the nvidia-cuda-nvrtc package is not installed")
    _, compiler = (
        ctypes.CDLL(next(file for file in files if file.name.startswith(name)).locate())
        for name in ("libnvrtc-builtins.so", "libnvrtc.so")
    )
    return compiler


@every_file
def test_nvrtc_compiles_with_no_headers(file, name, work, nvrtc):
    def text(what):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer.value.decode()

    program, source = ctypes.c_void_p(), code_of(file, name, work).encode()
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"kernels", 0, None, None) == 0
    # CuPy adds the last option itself.
    options = [option.encode() for option in (*launcher.OPTIONS, "-arch=compute_75", "-ftz=true")]
    failed = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * 3)(*options))
    assert (failed, text("ProgramLog")) == (0, "")
    assert set(re.findall(r"\.entry (\w+)", text("PTX"))) == kernels_in(file)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def test_choosing_the_kernels_without_cupy_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    launcher.require_cupy.cache_clear()
    with pytest.raises(ga.InvalidArgumentError, match="needs CuPy"):
        ga.set_backend("cuda")
    assert ga.runtime_info().backend == "cpu"


def test_an_old_torch_is_refused():
    pytest.importorskip("torch")
    program = (
        "import torch; torch.__version__ = '2.4.1'; import gradarray as g; g.SGD(torch.ones(1))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "InvalidArgumentError: gradarray needs torch 2.5 or newer, got 2.4.1" in done.stderr
