import numpy as np
import pytest

import sensed
from sensed.cli.main import main
from sensed.detect.detector import score_in_batches
from sensed.detect.registry import load_model, model_path
from sensed.errors import InputError
from sensed.lab.examples import paper_frames
from sensed.lab.labelled import save_labelled
from sensed.lab.recorded import read_split
from sensed.lab.scenes import Packet, Scene
from sensed.settings import TuningOptions
from sensed.stream import FRAME_S
from tests.helpers import lose_samples, run

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
training = pytest.importorskip("sensed.lab.training", reason="PyTorch is not installed")
load_network = pytest.importorskip("sensed.lab.export").load_network


def assert_onnx_agrees(model, receivers):
    rng = np.random.default_rng(1)
    frames = np.concatenate([paper_frames(rng, 3, snr, beta, receivers) for snr in (None, -8, 30) for beta in (1, 2)])
    with torch.no_grad():
        expected = load_network(model)(training.as_planes(frames)).numpy()
    scorer = load_model(model).scorer
    for rows in (1, 64):  # singly, some calls have no impulsive frame at all
        np.testing.assert_allclose(score_in_batches(scorer, frames, rows), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("receivers", [1, 2, 4, 7, 16])
def test_the_shipped_graph_agrees_with_pytorch(receivers):
    assert_onnx_agrees(model_path("bcam"), receivers)


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path):
    def interrupt(step, steps, loss):
        if step == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        training.train("bcam", tmp_path / "broken", count=6 * 256, on_step=interrupt)
    with pytest.raises(InputError, match="another seed or length"):
        training.train("bcam", tmp_path / "broken", count=6 * 256, seed=1)
    steps = []
    resumed = training.train("bcam", tmp_path / "broken", count=6 * 256, on_step=lambda step, *_: steps.append(step))
    assert steps == [4, 5, 6]
    assert resumed.read_bytes() == training.train("bcam", tmp_path / "whole", count=6 * 256).read_bytes()


def test_train_writes_a_model_that_has_learnt_and_loads_by_its_folder(tmp_path):
    assert main(["train", "--out", str(tmp_path), "--examples", "25600", "--noise-frames", "2000"]) == 0
    detector = sensed.load_detector(tmp_path)
    scores = detector.score(paper_frames(np.random.default_rng(2), 500, -8, 2.0))
    assert np.mean(scores >= detector.threshold(0.1, 4)) > 0.8
    for receivers in (1, 3):  # the export lays the network out anew, once for one receiver and once for more
        assert_onnx_agrees(tmp_path / "bcam.onnx", receivers)


def site(folder, name, seed, packets=()):
    folder.mkdir(exist_ok=True)
    return save_labelled(Scene(1.5, 250e3, packets, seed=seed), 0, folder / name, 868.1e6, None)


def test_recordings_are_labelled_by_their_annotations_and_split_whole(tmp_path, caplog):
    site(tmp_path, "annotated", 1, [Packet(0.5, 0.2, 6)])
    Scene(1.5, 250e3, [Packet(0.5, 0.4, 10)], seed=2).write(tmp_path / "forgotten_868.1M_250k.cu8")
    parts = read_split([tmp_path], TuningOptions(), np.random.default_rng(0))
    annotated, forgotten = sorted(parts, key=lambda part: part.names)
    assert (len(annotated.names), len(forgotten.names), len(forgotten.occupied)) == (1, 1, 0)
    assert len(annotated.occupied) * FRAME_S == pytest.approx(0.2, abs=0.003)
    assert np.mean(np.abs(annotated.occupied) ** 2, 1).min() > 3
    for part, noise_s in ((annotated, 1.3), (forgotten, 1.1)):
        assert len(part.noise) * FRAME_S == pytest.approx(noise_s, abs=0.03)
        assert np.mean(np.abs(part.noise) ** 2, 1).max() < 1.4
    assert "forgotten_868.1M_250k.cu8: left out 0.40 s" in caplog.text


def test_annotations_keep_their_place_after_lost_samples(tmp_path):
    path = site(tmp_path, "gap", 1, [Packet(1.2, 0.2, 6)])
    lose_samples(path, 250_000, 125_000)
    site(tmp_path, "other", 2)
    occupied = np.concatenate(
        [part.occupied for part in read_split([tmp_path], TuningOptions(), np.random.default_rng(0))]
    )
    assert len(occupied) * FRAME_S == pytest.approx(0.2, abs=0.003)
    assert np.mean(np.abs(occupied) ** 2, 1).min() > 3


def test_a_model_fitted_to_recordings_keeps_its_skill_and_scans(tmp_path, capfd):
    paths = [site(tmp_path / "data", name, seed, [Packet(0.5, 0.2, 0)]) for seed, name in enumerate("ab")]
    options = "--init", "bcam", "--out", tmp_path / "mine", "--examples", 2560, "--noise-frames", 2000
    status, records, _ = run(capfd, "train", "--data", tmp_path / "data", *options)
    found = {(r["case"]["model"], r["case"]["signal"]): r["value"] for r in records if "signal" in r["case"]}
    assert status == 0
    assert found["after", "annotated"] > 0.99
    assert found["after", "LoRa SF7 at -7 dB"] > found["before", "LoRa SF7 at -7 dB"] - 0.15
    assert (tmp_path / "mine/bcam.onnx").read_bytes() != model_path("bcam").read_bytes()
    assert len(list(sensed.scan(paths[0], detector=tmp_path / "mine"))) == 1

    before = sensed.load_detector(tmp_path / "mine").threshold(0.01, 1)
    worse = paper_frames(np.random.default_rng(4), 4000, None, 2.0, 1) * 1.1
    pytest.importorskip("sensed.lab.finetuning").raise_thresholds(tmp_path / "mine/bcam.onnx", worse[:2000, 0])
    raised = sensed.load_detector(tmp_path / "mine")
    assert raised.threshold(0.01, 1) > before
    assert np.mean(raised.score(worse[2000:]) >= raised.threshold(0.1, 1)) == pytest.approx(0.1, abs=0.04)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data", "."], "two or more recordings"),
        (["--data", ".", "--init", "eigen"], "no weights"),
        (["--data", ".", "--model", "rf"], "goes with --init"),
        (["--init", "bcam"], "give those with --data"),
        (["--model", "rf", "--model", "forest"], "cannot train 'forest'"),
    ],
)
def test_mistakes_are_named_before_any_training(tmp_path, monkeypatch, capfd, arguments, message):
    monkeypatch.chdir(site(tmp_path, "only", 1).parent)
    status, _, log = run(capfd, "train", *arguments)
    assert (status, message in log, (tmp_path / "runs").exists()) == (2, True, False)
