"""The cases that one group of ranks runs in turn, so that it is started only once."""

import json
import os
import traceback
import warnings
from pathlib import Path


class Scenarios(dict):
    def add(self, function):
        self[function.__name__] = function
        return function

    def run(self, attempt, folder, rank):
        """Note what `attempt(name, scenario)` returns for each. A failure ends the rank at once."""
        warnings.simplefilter("error")
        outcomes = {}
        for name, scenario in self.items():
            try:
                outcomes[name] = attempt(name, scenario)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            Path(folder, f"{rank}.json").write_text(json.dumps(outcomes))
