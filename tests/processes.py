"""Running code in a fresh interpreter."""

import os
import subprocess
import sys
import textwrap

from absent import skip_if_it_lacked_a_library


def python(code, **environment):
    code = textwrap.dedent(code)
    # Windows cuts a command line at 32,767 characters.
    arguments, piped = (["-c", code], None) if len(code) < 30_000 else (["-"], code)
    result = subprocess.run(
        [sys.executable, *arguments],
        input=piped,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    if result.returncode:
        skip_if_it_lacked_a_library(result.stderr)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()
