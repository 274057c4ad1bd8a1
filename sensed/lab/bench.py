"""`sensed bench`: each figure of speed beside its baseline. Costs are CPU time, which other load disturbs least."""

import math
import os
import resource
import shutil
import subprocess
import time
import timeit
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from sensed import scanning
from sensed.detect.decider import Decider
from sensed.detect.registry import load_detector
from sensed.fusion.aligner import Aligner, decide_aligned
from sensed.fusion.cores import on_cores, usable_cores
from sensed.fusion.lanes import Member
from sensed.lab import signals
from sensed.lab.processes import SENSED, CentreDaemon, Daemon, clean_environment
from sensed.lab.scenes import Packet, Scene
from sensed.lab.stand_ins import MESSAGE_FRAMES, LiveFeeders, RadioServer, looped_batch, recorded_loop
from sensed.link.packing import PackedRun, pack
from sensed.link.wire import MAX_CHANNELS, Header, encode_body, encode_samples
from sensed.receiver.pipeline import Pipeline
from sensed.service import unix_offset_s
from sensed.sources.plans import plan_channels
from sensed.stream import CHANNEL_RATE_HZ, FRAME_S, FRAME_SAMPLES, NOTE, FrameRun, Samples

RATE_HZ, CENTER_HZ, SCANNED_HZ = 2_400_000, 867_800_000, 868_100_000
PLAN_HZ = plan_channels("EU868")
CAPTURE_S, PACKET_EVERY_S = 2.0, 0.05
SETTLE_S = 2.5
CARRIED_WAIT_S = 0.02
"""A centre carries its load if it decides most batches this soon. One of its latency histogram's edges."""


@dataclass(frozen=True)
class Row:
    name: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None
    baseline: str = ""

    @property
    def met(self) -> bool | None:
        if self.at_most is not None:
            return bool(self.value <= self.at_most)
        return None if self.at_least is None else bool(self.value >= self.at_least)


@dataclass(frozen=True)
class _CentreLoad:
    share: float
    """Of a core, that real time takes."""
    peak_mb: float
    dropped: float
    prompt: bool
    """See `CARRIED_WAIT_S`."""


@dataclass(frozen=True)
class _SiteLoad:
    receiver_load: float
    receiver_mb: float
    centre_load: float
    centre_mb: float
    latencies_s: list[float]

    def latency_row(self, name: str) -> Row:
        median_ms, worst_ms = 1e3 * np.percentile(self.latencies_s or [1e3], [50, 99])
        return Row(
            name, worst_ms, "ms", at_most=50, baseline=f"median {median_ms:.0f} ms, of {len(self.latencies_s)} packets"
        )


class Bench:
    """Each public method is one part, and yields its rows."""

    def __init__(self, detector: str, seconds: float, folder: Path) -> None:
        self._detector_name, self._detector = detector, load_detector(detector)
        self._seconds, self._folder = seconds, folder
        self._rng = np.random.default_rng(1)

    def score(self) -> Iterator[Row]:
        frames = signals.gaussian_noise(self._rng, (1024, 4, FRAME_SAMPLES))
        rate = len(frames) / _cpu_s(partial(self._detector.score, frames), self._seconds / 4)
        baseline = f"pywt.cwt alone: {1 / self._yardstick_s:.0f} a second"
        yield Row("score, 4 receivers", rate, "decisions/s", baseline=baseline)
        yield Row("score, over the yardstick", rate * self._yardstick_s, "times", at_least=100)
        if (cores := usable_cores()) > 1:
            one, all_ = (_wall_s(partial(on_cores(self._detector, n).score, frames)) for n in (1, cores))
            yield Row(
                f"score on {cores} cores, over one", one / all_, "times", baseline="by the clock; needs idle cores"
            )

    def fusion(self) -> Iterator[Row]:
        with self._centre() as centre:
            time.sleep(0.5)
            yield Row("fusion, no receivers", 100 * _loads([centre], self._seconds / 2)[0], "% of a core", at_most=2)
        one = self._fusion_load(1, 4)
        yield Row(
            "fusion, 1 channel × 4, busy", 100 * one.share, "% of a core", 50, baseline=f"{one.dropped:.0f} dropped"
        )
        quiet = self._fusion_load(8, 4, busy=False)
        baseline = f"{quiet.dropped:.0f} dropped"
        yield Row("fusion, 8 channels × 4, quiet", 100 * quiet.share, "% of a core", at_most=100, baseline=baseline)
        busy = self._fusion_load(8, 4)
        baseline = f"pywt.cwt alone: {100 * 8 / FRAME_S * self._yardstick_s:.0f}%"
        yield Row("fusion, 8 channels × 4, busy", 100 * busy.share, "% of a core", at_most=100, baseline=baseline)
        yield Row("  frames dropped", busy.dropped, "frames", at_most=0)
        yield Row("  peak memory", busy.peak_mb, "MB", at_most=250)
        alone = self._fusion_load(8, 1)
        yield Row("fusion, 8 channels × 1, busy", 100 * alone.share, "% of a core")
        for name, n_receivers, load in (("1 receiver", 1, alone), ("4 receivers", 4, busy)):
            carried = self._carried_channels(n_receivers, most=min(math.ceil(3 * 8 / load.share), MAX_CHANNELS))
            basis = f"busy, decided in {1e3 * CARRIED_WAIT_S:.0f} ms; plan for {carried * 4 // 5}"
            yield Row(f"one core here carries, with {name} each", carried, "channels", baseline=basis)

    def su(self) -> Iterator[Row]:
        from scipy.signal import resample_poly

        Scene(CAPTURE_S, RATE_HZ).write(quiet := self._folder / "quiet.cu8")
        load = self._site_load([quiet]).receiver_load
        yield Row("su, 2.4 MS/s to 8 channels, quiet", 100 * load, "% of a core", at_most=12)
        busy = self._site_load([self._capture(0)])
        iq = signals.gaussian_noise(self._rng, (RATE_HZ // 4,))
        mixed_s = 4 * _cpu_s(lambda: resample_poly(iq * np.exp(0.1j * np.arange(len(iq))), 1, 12), 0.2)
        baseline = f"mixing and resample_poly: {800 * mixed_s:.0f}%"
        yield Row("su, 2.4 MS/s to 8 channels, busy", 100 * busy.receiver_load, "% of a core", 12, baseline=baseline)
        yield Row("  peak memory", busy.receiver_mb, "MB", at_most=150)
        yield busy.latency_row("first sample to `state`, 99th percentile")

    def site(self) -> Iterator[Row]:
        site = self._site_load([self._capture(receiver) for receiver in range(4)])
        yield Row("4 su and their centre, 8 channels: the centre", 100 * site.centre_load, "% of a core", at_most=100)
        yield Row("  its peak memory", site.centre_mb, "MB", at_most=250)
        yield site.latency_row("  first sample to `state`, 99th percentile")

    def wire(self) -> Iterator[Row]:
        source = Scene(3.0, CHANNEL_RATE_HZ).source()
        for bits, limit in ((16, 8), (8, 4)):
            pipeline = Pipeline("wire", source.info, [], wire_bits=bits)
            batches = [batch for block in source.blocks() for batch in pipeline.process(block)]
            parts = [part for batch in batches for part in batch.split(MESSAGE_FRAMES)]
            n_bytes = sum(len(encode_samples(Header(0, 0, 0, 0.0), encode_body(part))) for part in parts)
            rate = 8 * n_bytes / (FRAME_S * sum(part.n_frames for part in parts)) / 1e6
            baseline = f"complex64: {64 * CHANNEL_RATE_HZ / 1e6:.1f}"
            yield Row(f"wire, {bits} bits, one channel", rate, "Mbit/s", at_most=limit, baseline=baseline)
        for name, beta, snr_db in (("Gaussian", 2.0, -12), ("impulsive (β 0.5)", 0.5, -22)):
            yield Row(
                f"  cost of 8 bits, {name} noise", self._cost_of_8_bits_db(beta, snr_db), "dB", baseline="16 bits"
            )

    def scan(self) -> Iterator[Row]:
        short, long = (self._repeated(laps) for laps in (2, 20))
        command_s = float(np.median([_command_s(*self._scan_command(long))[1] for _ in range(3)]))
        baseline = "rtl_433 is not installed"
        if shutil.which("rtl_433"):
            with_s, without_s = (_command_s("rtl_433", *more, "-r", long)[1] for more in ([], ["-R", "0"]))
            baseline = (
                f"rtl_433 -r: {20 * CAPTURE_S / with_s:.0f}, or {20 * CAPTURE_S / without_s:.0f} without decoders"
            )
        yield Row("scan, 1 channel of 2.4 MS/s", 20 * CAPTURE_S / command_s, "times real time", None, 20, baseline)
        short_s, long_s = (_cpu_s(partial(self._scan_here, path), self._seconds / 2) for path in (short, long))
        yield Row("  without its start-up", 20 * CAPTURE_S / long_s, "times real time", baseline="by `sensed.scan`")
        yield Row("cost of 10 times the length", long_s / short_s, "times", at_most=12.5, baseline="by `sensed.scan`")

    def start(self) -> Iterator[Row]:
        python_s = min(_command_s(SENSED[0], "-c", "pass")[0] for _ in range(3))
        for name, command, limit_s in (
            ("sensed --help", (*SENSED, "--help"), 0.3),
            ("scan of one second", self._scan_command(self._repeated(0.5)), 1.5),
        ):
            wall_s = min(_command_s(*command)[0] for _ in range(3))
            yield Row(name, wall_s, "s", at_most=limit_s, baseline=f"python alone: {python_s:.2f}")

    def scaling(self) -> Iterator[Row]:
        loops = [self._loops[True][n] if n < 4 else recorded_loop(n, True) for n in range(10)]
        for name, small, large in (("channels", (8, 4), (80, 4)), ("receivers", (8, 1), (8, 10))):
            small_s, large_s = (
                _cpu_s(partial(self._decide, loops[:n], channels), 0.5) for channels, n in (small, large)
            )
            baseline = f"{small[0]} channels × {small[1]}, aligned and decided"
            yield Row(f"cost of 10 times the {name}", large_s / small_s, "times", at_most=12.5, baseline=baseline)

    @cached_property
    def _yardstick_s(self) -> float:
        import pywt

        frames = signals.gaussian_noise(self._rng, (4, FRAME_SAMPLES))
        return _cpu_s(lambda: pywt.cwt(frames, np.arange(1, 129), "cmor100-1", method="fft"), self._seconds / 4)

    @cached_property
    def _loops(self) -> dict[bool, list[PackedRun]]:
        return {busy: [recorded_loop(receiver, busy) for receiver in range(4)] for busy in (False, True)}

    def _capture(self, receiver: int) -> Path:
        """Strong 10 ms packets that visit the plan's channels in turn."""
        packets = [
            Packet((n + 0.5) * PACKET_EVERY_S, 0.01, 20, "lora7", PLAN_HZ[3 * n % 8] - CENTER_HZ, band_limited=True)
            for n in range(round(CAPTURE_S / PACKET_EVERY_S))
        ]
        if not (path := self._folder / f"capture{receiver}.cu8").exists():
            Scene(CAPTURE_S, RATE_HZ, packets).write(path, receiver)
        return path

    def _repeated(self, laps: float) -> Path:
        data, path = self._capture(0).read_bytes(), self._folder / f"laps{round(100 * laps)}_867.8M_2400k.cu8"
        with path.open("wb") as file:
            file.writelines([data] * int(laps) + [data[: round(laps % 1 * len(data) / 2) * 2]])
        return path

    def _scan_command(self, path: Path) -> tuple[object, ...]:
        return (
            *SENSED,
            "scan",
            path,
            "--channel",
            SCANNED_HZ,
            "--detector",
            self._detector_name,
            "--state-dir",
            self._folder,
        )

    def _scan_here(self, path: Path) -> None:
        list(scanning.scan(path, self._detector, channel=[SCANNED_HZ], state_dir=self._folder))

    def _centre(self, *arguments: object) -> CentreDaemon:
        return CentreDaemon(self._folder, "--detector", self._detector_name, "--threads", 1, *arguments)

    def _carried_channels(self, n_receivers: int, most: int) -> int:
        """By trial: a centre with more to do takes larger batches, so its load says little about its room."""

        def too_many(n_channels: int) -> bool:
            load = self._fusion_load(n_channels, n_receivers, brief=True)
            return load.dropped > 0 or not load.prompt

        return bisect_left(range(1, most + 1), True, key=too_many)

    def _fusion_load(self, n_channels: int, n_receivers: int, busy: bool = True, brief: bool = False) -> _CentreLoad:
        """With the centre held to one core. A `brief` run has no held second to catch up with."""
        loops = self._loops[busy][:n_receivers]
        with self._centre("--expect", n_receivers) as centre:
            for thread in Path(f"/proc/{centre.process.pid}/task").iterdir():
                os.sched_setaffinity(int(thread.name), {max(os.sched_getaffinity(0))})
            with LiveFeeders(centre.address, loops, _channels_hz(n_channels), hold=not brief):
                centre.until(lambda: centre.records)
                time.sleep(SETTLE_S / 2 if brief else SETTLE_S)
                before, cpu_s = centre.metrics(), centre.cpu_s()
                time.sleep(self._seconds / 4 if brief else self._seconds)
                cpu_s, after = centre.cpu_s() - cpu_s, centre.metrics()

            def rise(name: str, **labels: object) -> float:
                return after(name, **labels) - before(name, **labels)

            # By the frames decided, not by the clock: a centre that falls behind then reads over 100%.
            signal_s = max(rise("frames_used_total"), 1) * FRAME_S / n_channels / n_receivers
            batches = rise("decision_latency_seconds_count")
            prompt = rise("decision_latency_seconds_bucket", le=CARRIED_WAIT_S) > batches / 2
            return _CentreLoad(cpu_s / signal_s, centre.memory_mb(peak=True), after("frames_dropped_total"), prompt)

    def _site_load(self, captures: list[Path]) -> _SiteLoad:
        """A centre, and a receiver on each capture. Latency is until the first receiver hears that a packet began."""
        tuning = "--plan", "EU868", "--rate", RATE_HZ, "--center", CENTER_HZ, "--state-dir", self._folder
        began_s, receivers = time.monotonic(), []
        with self._centre() as centre, ExitStack() as running:
            for capture in captures:
                link = "--rtl-tcp", RadioServer(capture.read_bytes(), RATE_HZ, began_s).address, "--connect"
                receivers.append(running.enter_context(Daemon("su", *link, centre.address, *tuning)))
            su = receivers[0]
            su.until(lambda: all(one.of_type("state") for one in receivers))
            time.sleep(SETTLE_S * len(captures) ** 0.5)  # each held second has to be caught up with
            first = len(su.records)
            loads = _loads([su, centre], 2 * self._seconds)
            site = _SiteLoad(loads[0], su.memory_mb(peak=True), loads[1], centre.memory_mb(peak=True), [])
        for record, received_s in list(zip(su.records, su.received_s, strict=True))[first:]:
            if record.get("state") == "occupied":
                # Its start_s says which packet it is. The time counts from when that packet truly began.
                number = round((record["start_s"] - unix_offset_s() - began_s) / PACKET_EVERY_S - 0.5)
                site.latencies_s.append(received_s - began_s - (number + 0.5) * PACKET_EVERY_S)
        return site

    def _decide(self, loops: list[PackedRun], n_channels: int) -> None:
        aligner, decider = Aligner(), Decider(self._detector)
        members = [Member(f"r{n}", "lossless", 0.0) for n in range(len(loops))]
        channels_hz = _channels_hz(n_channels)
        for first in range(0, 32 * MESSAGE_FRAMES, MESSAGE_FRAMES):
            for member, loop in zip(members, loops, strict=True):
                aligner.put(member, looped_batch(loop, channels_hz, first), 0.0, 0.0)
            decide_aligned(decider, aligner.take(0.0))

    def _cost_of_8_bits_db(self, beta: float, snr_db: float) -> float:
        """The fall in Pd at Pf 0.1 on the same frames, over the fall that 1 dB less signal causes."""
        shape = round(1000 * self._seconds), 4, FRAME_SAMPLES
        noise = signals.noise(self._rng, shape, beta)
        times_s = np.arange(shape[0] * FRAME_SAMPLES) / CHANNEL_RATE_HZ
        sent = signals.waveform("qpsk", self._rng, None)(times_s).reshape(-1, 1, FRAME_SAMPLES)
        faded = sent * signals.gaussian_noise(self._rng, (*shape[:2], 1))

        def found(bits: int, *snrs_db: float) -> list[float]:
            quiet, *others = (
                self._detector.score(_through_wire(noise + faded * np.float32(10 ** (snr / 20)), bits))
                for snr in (-np.inf, *snrs_db)
            )
            return [float(np.mean(scores >= np.quantile(quiet, 0.9))) for scores in others]

        (at_16, weaker), (at_8,) = found(16, snr_db, snr_db - 1), found(8, snr_db)
        return (at_16 - at_8) / max(at_16 - weaker, 1e-3)


def _channels_hz(count: int) -> list[int]:
    return [PLAN_HZ[0] + n * CHANNEL_RATE_HZ for n in range(count)]


def _through_wire(frames: Samples, bits: int) -> Samples:
    flat = frames.reshape(-1, FRAME_SAMPLES).astype(np.complex64)
    pack([FrameRun(0, 0, flat, np.zeros(len(flat), NOTE))], bits)[0].unpack_into(flat)
    return flat.reshape(frames.shape)


def _cpu_s(work: Callable[[], object], for_s: float) -> float:
    """The median CPU time of one call."""
    times_s: list[float] = []
    while sum(times_s) < for_s:
        began_s = time.process_time()
        work()
        times_s.append(time.process_time() - began_s)
    return float(np.median(times_s))


def _wall_s(work: Callable[[], object]) -> float:
    """Of enough calls in a row for the kernel to spread the threads over the cores."""
    return min(timeit.repeat(work, number=10, repeat=3))


def _loads(daemons: Sequence[Daemon], for_s: float) -> list[float]:
    """Each one's share of a core."""
    began_s, before_s = time.monotonic(), np.array([daemon.cpu_s() for daemon in daemons])
    time.sleep(for_s)
    return list((np.array([daemon.cpu_s() for daemon in daemons]) - before_s) / (time.monotonic() - began_s))


def _command_s(*command: object) -> tuple[float, float]:
    """Wall time and CPU time of a whole process."""
    before, began_s = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    subprocess.run(list(map(str, command)), check=True, capture_output=True, env=clean_environment())
    wall_s, after = time.monotonic() - began_s, resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall_s, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
