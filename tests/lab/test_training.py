import numpy as np
import pytest

import sensed
from sensed.cli.main import main
from sensed.detect.detector import score_in_batches
from sensed.detect.registry import load_scorer, model_path
from sensed.errors import InputError
from sensed.lab.examples import paper_frames

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
training = pytest.importorskip("sensed.lab.training", reason="PyTorch is not installed")


def assert_onnx_agrees(model, receivers):
    frames = np.concatenate([paper_frames(np.random.default_rng(1), 3, snr, 1.0, receivers) for snr in (None, -8, 30)])
    with torch.no_grad():
        expected = training.load_network(model)(training.as_planes(frames)).numpy()
    np.testing.assert_allclose(score_in_batches(load_scorer(model)[0], frames, 16), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("receivers", [1, 2, 4, 7, 16])
def test_the_shipped_graph_agrees_with_pytorch(receivers):
    assert_onnx_agrees(model_path("bcam"), receivers)


def test_the_papers_configuration_trains_and_exports(tmp_path, monkeypatch):
    monkeypatch.setitem(training.RECIPES, "bcam-paper", training.replace(training.RECIPES["bcam-paper"], batch=4))
    model = training.train("bcam-paper", tmp_path, count=8)
    assert_onnx_agrees(model, 2)
    parameters = sum(weights.numel() for weights in training.load_network(model).parameters())
    assert parameters == pytest.approx(120e3, rel=0.25)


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
