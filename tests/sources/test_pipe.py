import gzip
import os
import subprocess
import threading
from contextlib import closing, suppress

import numpy as np
import pytest

from sensed.errors import InputError
from sensed.sources.recording import open_recording
from tests.sources.listening import Listener, running
from tests.sources.saved import as_bytes, as_iq, noise_codes, read_all


def piped(tmp_path, data, piece=2**20, **how):
    def feed():
        with suppress(BrokenPipeError), path.open("wb", 0) as pipe:
            for at in range(0, len(data), piece):
                pipe.write(data[at : at + piece])

    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=feed, daemon=True).start()
    return closing(open_recording(path, **{"format": "cs16", "rate_hz": 1e6} | how))


@pytest.mark.parametrize(("n_samples", "piece"), [(10, 3), (100_000, 4099), (3_000_000, 2**20)])
@pytest.mark.parametrize("may_be_live", [False, True])
def test_a_file_through_a_pipe_is_a_recording_and_loses_nothing(n_samples, piece, may_be_live, tmp_path):
    codes = noise_codes(n_samples)
    with piped(tmp_path, as_bytes(codes, "<i2") + b"\0", piece, rate_hz=250e3, may_be_live=may_be_live) as source:
        assert not source.info.live
        np.testing.assert_array_equal(read_all(source), as_iq(codes))


@pytest.mark.parametrize(
    ("data", "how", "words"),
    [
        (b"", {}, "empty"),
        (b"", {"rate_hz": None, "format": None}, "--format .* and --rate"),
        (noise_codes().tobytes(), {"format": "cu8"}, "look like cs8"),
        (gzip.compress(noise_codes().tobytes()), {}, "zcat"),
    ],
    ids=["empty", "no flags", "mistyped", "gzipped"],
)
def test_bad_input_on_a_pipe_is_named(data, how, words, tmp_path):
    with pytest.raises(InputError, match=words), piped(tmp_path, data, **how) as source:
        read_all(source)


def test_rtl_sdr_on_a_pipe_is_timed_like_a_radio(dongles):
    with running("rtl_sdr", "-f", "867.8M", "-s", "2400000", "-", stdout=subprocess.PIPE) as rtl_sdr:
        path = f"/dev/fd/{rtl_sdr.stdout.fileno()}"
        with closing(open_recording(path, format="cu8", rate_hz=2.4e6, may_be_live=True)) as source:
            assert source.info.live
            heard = Listener(source).read(1.5)
            assert (heard.counter()[0], heard.breaks()) == (0, 0)
            dongles.lose(1_000_000)
            heard.until_notice("samples_lost")
            assert -0.005 < heard.read(0.5).age_s() < 0.02
            assert source.lost_samples["silent"] == pytest.approx(1_000_000, rel=0.3)
            rtl_sdr.kill()
            with pytest.raises(StopIteration):
                heard.until(lambda: False)
