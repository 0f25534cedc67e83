"""Every Python process that a test starts imports this. Collecting garbage less often makes its imports a quarter faster."""

import gc

gc.set_threshold(100_000)
