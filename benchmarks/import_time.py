"""What importing gradarray adds to NumPy's own import, in fresh processes with cached bytecode."""

import os
import statistics
import subprocess
import sys
import tempfile

STATEMENTS = [
    "import gradarray",
    "from gradarray import AdamW",
    "from gradarray import grad",
    "from gradarray import *",
]
TIMED = "import numpy, time; start = time.perf_counter(); {}; print(time.perf_counter() - start)"


def main():
    samples = {statement: [] for statement in STATEMENTS}
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        for _ in range(16):
            for statement, seconds in samples.items():
                command = [sys.executable, "-c", TIMED.format(statement)]
                seconds.append(float(subprocess.check_output(command, env=environment)))
    print("\nAfter import numpy")
    for statement, seconds in samples.items():
        # The first round writes the bytecode.
        print(f"  {statement:<44}{statistics.median(seconds[1:]) * 1e3:>11.1f} ms")


if __name__ == "__main__":
    main()
