"""Every Python process that a test starts imports this. Collecting less garbage makes its imports and its exit faster."""

import atexit
import gc

gc.set_threshold(1_000_000)
atexit.register(gc.freeze)
