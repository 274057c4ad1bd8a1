"""Fuzz the wire decoder. It needs `pip install atheris`.

    python -m tests.link.fuzz [libFuzzer's options, such as -max_total_time=60]

Any bytes must be refused with BadMessage, or be safe to use. Keep each find as a case in test_wire.py.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["sensed.link"]):
    from tests.link.test_wire import SEEDS, refused_or_safe

with tempfile.TemporaryDirectory() as corpus:
    for number, seed in enumerate(SEEDS):
        Path(corpus, str(number)).write_bytes(seed)
    atheris.Setup([*sys.argv, corpus], refused_or_safe)
    atheris.Fuzz()
