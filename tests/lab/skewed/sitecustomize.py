"""On PYTHONPATH, this sets the wall clock off by CLOCK_SKEW seconds, as far as `time.time` goes."""

import os
import time

_true_time, _skew = time.time, float(os.environ["CLOCK_SKEW"])
time.time = lambda: _true_time() + _skew
