"""Which ZeRO stage a run really took. One worker without offload takes stage 0, whatever `scale.zero_stage` says."""

from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def stages_taken():
    """Gives a list that gains DeepSpeed's stage for each engine that starts in the block."""
    from nli_dist.training.engine import Engine

    taken, start = [], Engine.__init__

    def recording(engine, *arguments, **keywords):
        start(engine, *arguments, **keywords)
        taken.append(engine._adapter._engine.zero_optimization_stage())

    with patch.object(Engine, "__init__", recording):
        yield taken
