import json
import shutil

import numpy as np
import pytest

import sensed
from sensed.detect.registry import model_path, thresholds_path
from sensed.detect.thresholds import order_statistic
from sensed.errors import InputError
from sensed.lab.examples import paper_frames

DETECTORS = pytest.mark.parametrize("name", ["bcam", "eigen"])


@pytest.fixture
def copy(tmp_path):
    model = model_path("bcam")
    for path in (model, model.with_suffix(".json"), thresholds_path(model)):
        shutil.copy(path, tmp_path)
    return tmp_path / "bcam.onnx"


def test_the_threshold_is_the_papers_order_statistic():
    scores = np.random.default_rng(1).permutation(np.arange(1.0, 1001))
    assert [order_statistic(scores, pf) for pf in (0.1, 0.0299, 0.001)] == [901, 972, 1000]


@DETECTORS
@pytest.mark.parametrize("receivers", [1, 3, 16])
def test_scores_do_not_depend_on_the_batch_or_on_the_receivers_order(name, receivers):
    detector, frames = sensed.load_detector(name), paper_frames(np.random.default_rng(2), 140, -10, 1.0, receivers)
    scores = detector.score(frames)
    np.testing.assert_allclose([detector.score(frames[n : n + 1])[0] for n in (0, 139)], scores[[0, 139]], atol=1e-3)
    np.testing.assert_allclose(detector.score(frames[:, ::-1].astype(complex)), scores, atol=0.01, rtol=1e-3)
    assert detector.score(frames[:0]).shape == (0,)


@DETECTORS
def test_extreme_frames_score_sensibly(name):
    detector, noise = sensed.load_detector(name), paper_frames(np.random.default_rng(3), 20, None, 2.0, 2)
    threshold = detector.threshold(0.001, 2)
    assert np.all(detector.score(noise * 0) < threshold)
    assert np.all(detector.score(noise * 0.1) < threshold)
    for amplitude in (2, 300, 1e30):
        assert np.all(detector.score(noise * amplitude) >= threshold)


@pytest.mark.parametrize(
    "frames", [np.zeros((2, 256)), np.zeros((2, 17, 256)), np.zeros((2, 1, 64)), np.full((1, 1, 256), np.nan)]
)
def test_bad_frames_are_refused(frames):
    with pytest.raises(InputError, match="frames"):
        sensed.load_detector().score(frames)


@DETECTORS
def test_thresholds_rise_as_pf_falls_and_end_where_they_were_measured(name):
    detector = sensed.load_detector(name)
    for receivers in range(1, 17):
        assert np.all(np.diff([detector.threshold(pf, receivers) for pf in (0.1, 0.02, 0.001, 0.0005, 0.0001)]) > 0)
    for pf, receivers in [(1e-6, 1), (0.9, 1), (0.01, 0), (0.01, 17)]:
        with pytest.raises(InputError):
            detector.threshold(pf, receivers)


def test_a_copy_loads_by_path_and_a_damaged_one_is_refused(copy):
    assert sensed.load_detector(copy).threshold(0.01, 4) == sensed.load_detector().threshold(0.01, 4)
    copy.write_bytes(copy.read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged"):
        sensed.load_detector(copy)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"model_sha256": "0" * 64}, "another model"), ({"format_version": 2}, "newer"), ({"tau": [[1]]}, "damaged")],
)
def test_thresholds_that_do_not_belong_to_the_model_are_refused(copy, change, message):
    path = thresholds_path(copy)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=message):
        sensed.load_detector(copy)


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(InputError, match=r"bcam, .*eigen"):
        sensed.load_detector("bacm")
