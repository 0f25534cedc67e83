"""A user's own method for the scenario: plain fine-tuning, whose steps can be watched and slowed down from outside."""

import os
import time
from pathlib import Path

import nli_dist

STEPS = "/tmp/steps"


class Paced(nli_dist.Method):
    """While its host has the file `STEPS`, this adds its process's id and its step to that file, and pauses."""

    def losses(self, outputs, targets):
        if Path(STEPS).exists():
            with Path(STEPS).open("a") as file:
                print(os.getpid(), targets.step, file=file)
            time.sleep(0.2)
        return targets.cross_entropy(outputs["logits"])
