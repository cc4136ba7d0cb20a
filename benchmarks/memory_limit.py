"""A step's reads and writes with no arithmetic to speak of. It needs a C compiler."""

import ctypes
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import gradarray as ga


def bare_loop(shape, states):
    """One pass that adds a float32 gradient to a parameter and to so many arrays of state."""
    written = [f"x{k}" for k in range(1 + states)]
    pointers = "".join(f"float *restrict {x}, " for x in written)
    body = "".join(f"{x}[i] += g[i]; " for x in written)
    source = f"""
    void move({pointers}const float *restrict g, long n) {{
        for (long i = 0; i < n; i++) {{ {body}}}
    }}
    """
    with tempfile.TemporaryDirectory() as folder:
        library = str(Path(folder, "bare.so"))
        command = ["cc", "-O3", "-march=native", "-shared", "-fPIC", "-xc", "-", "-o", library]
        subprocess.run(command, input=source, text=True, check=True)
        move = ctypes.CDLL(library).move
    count, threads = 2 + states, ga.runtime_info().num_threads
    move.argtypes = [np.ctypeslib.ndpointer(np.float32)] * count + [ctypes.c_long]
    size, pool = shape[0] * shape[1] // threads, ThreadPoolExecutor(threads)
    # Equal offsets within a page would make the streams compete for cache sets.
    shares = [[np.ones(size + 4096, "f4")[272 * i :] for i in range(count)] for _ in range(threads)]
    return lambda: list(pool.map(lambda share: move(*share, size), shares))
