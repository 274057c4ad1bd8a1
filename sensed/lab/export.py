"""A trained network as an ONNX graph with its manifest, and back."""

import hashlib
import io
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile

import numpy as np
import onnx
import torch
from pydantic import JsonValue
from scipy.special import ndtr

from sensed.detect.blocks import NOISE_SIGMAS, block_scores
from sensed.detect.detector import onnx_function, onnx_runtime
from sensed.detect.features import FEATURES, Features
from sensed.detect.registry import Manifest, Traits, read_manifest
from sensed.errors import InputError
from sensed.lab import seeds, signals
from sensed.lab.lowering import Lowered
from sensed.lab.network import BcamNet, Network
from sensed.lab.papers.datasets import Dataset
from sensed.lab.recipes import RECIPES, Recipe
from sensed.stream import FRAME_SAMPLES

_TABLE_CHUNKS, _CHUNK_BLOCKS = 120, 500


def load_network(model: Path) -> Network:
    """The PyTorch network behind an exported model."""
    manifest = read_manifest(model)
    try:
        network = RECIPES[manifest.name].network()
        with np.load(model.with_suffix(".npz")) as weights:
            network.load_state_dict({key: torch.from_numpy(value) for key, value in weights.items()})
    except (KeyError, OSError, EOFError, ValueError, RuntimeError, BadZipFile):
        remedy = "give bcam, or a network that `sensed train` wrote"
        raise InputError(
            f"{model.with_suffix('.npz')} does not hold the weights of {manifest.name}: {remedy}"
        ) from None
    return network.eval()


def _traced(network: torch.nn.Module, *shape: int) -> onnx.ModelProto:
    graph = io.BytesIO()
    name, axes = ("features", {0: "batch"}) if len(shape) == 1 else ("frames", {0: "batch", 1: "receivers"})
    with warnings.catch_warnings(action="ignore"):  # about the tracer, whose graph the tests compare with PyTorch
        torch.onnx.export(
            network.eval(),
            (torch.ones(3, *shape),),
            graph,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=17,
            input_names=[name],
            output_names=["score"],
            dynamic_axes={name: axes, "score": {0: "batch"}},
        )
    return onnx.load_from_string(graph.getvalue())


def _simplified(model: onnx.ModelProto) -> onnx.GraphProto:
    """With its constants folded, or each start-up would do that. The basic level keeps to standard operators."""
    onnxruntime = onnx_runtime()
    with TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(Path(folder, "simplified.onnx"))
        onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        graph = onnx.load(options.optimized_model_filepath).graph
    del graph.value_info[:]
    return graph


def _graph(network: Network, features: Features | None) -> bytes:
    """A trace holds no branch, so where one receiver takes a shorter way, the graph chooses between two traces."""
    if features:
        count = features.of(np.ones((1, features.block_samples), np.complex64)).shape[1]
        return bytes(_traced(network, count).SerializeToString())
    if not (isinstance(network, BcamNet) and network.config.zone_tokens):
        return bytes(_traced(network, 4, FRAME_SAMPLES, 2).SerializeToString())
    branches = {}
    for name, receivers in (("then_branch", 1), ("else_branch", 4)):
        model = _traced(Lowered(network, receivers), receivers, FRAME_SAMPLES, 2)
        branches[name] = onnx.compose.add_prefix_graph(_simplified(model), name[:4], rename_inputs=False)
        del branches[name].input[:]
    nodes = [
        onnx.helper.make_node("Shape", ["frames"], ["receivers"], start=1, end=2),
        onnx.helper.make_node("Constant", [], ["one"], value_ints=[1]),
        onnx.helper.make_node("Equal", ["receivers", "one"], ["alone"]),
        onnx.helper.make_node("If", ["alone"], ["score"], None, None, None, None, **branches),
    ]
    model.graph.CopyFrom(onnx.helper.make_graph(nodes, "bcam", model.graph.input, model.graph.output))
    return bytes(model.SerializeToString())


def _noise_scores(graph: bytes, features: Features, betas: tuple[float, ...]) -> list[float]:
    classify, rng = onnx_function(graph), seeds.generator(seeds.THRESHOLDS)
    shape = (_CHUNK_BLOCKS, features.block_samples)
    chunks = (signals.noise(rng, shape, betas[n % len(betas)]) for n in range(_TABLE_CHUNKS))
    scores = np.concatenate([block_scores(classify, features, chunk)[0] for chunk in chunks])
    return list(np.quantile(scores, ndtr(NOISE_SIGMAS)).round(10).tolist())


def export(
    network: Network, path: Path, recipe: Recipe, record: dict[str, JsonValue], traits: Traits | None = None
) -> Path:
    """Write the graph, a network's weights as plain arrays, and the manifest, whose `recipe` is `record`."""
    features = FEATURES[recipe.features] if recipe.features else None
    graph = _graph(network, features)
    path.write_bytes(graph)
    betas = recipe.data.betas if isinstance(recipe.data, Dataset) else None
    inputs = "frames: float32 [batch, 1 to 16 receivers, 256 samples, I and Q] at 200 kS/s, noise of unit power"
    if features:
        inputs = f"features: float32 [batch, feature] of {features.block_samples} samples, noise of unit power"
    else:
        np.savez(path.with_suffix(".npz"), **{key: value.numpy() for key, value in network.state_dict().items()})
    Manifest(
        name=path.stem,
        sha256=hashlib.sha256(graph).hexdigest(),
        inputs=inputs,
        output="score: float32 [batch], "
        + ("the logit of occupied minus that of vacant" if recipe.examples else "positive for occupied"),
        parameters=sum(weights.numel() for weights in network.parameters()),
        batch_rows=recipe.batch_rows,
        recipe=record,
        traits=traits or (Traits.of_a_paper(betas) if betas else Traits()),
        features=recipe.features,
        noise_scores=_noise_scores(graph, features, betas or (2.0,)) if features else [],
    ).write(path.with_suffix(".json"))
    return path
