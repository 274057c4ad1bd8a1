"""Train a configuration of BCAM-Net on freshly simulated examples, and export it with its manifest."""

import hashlib
import io
import logging
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import functional

from sensed.detect.registry import Manifest
from sensed.errors import InputError
from sensed.lab import examples, seeds
from sensed.lab.inputs import FieldInputs
from sensed.lab.network import CONFIGS, BcamNet
from sensed.stream import FRAME_SAMPLES, Floats, Samples

log = logging.getLogger(__name__)
_CHECKPOINT_S = 30


@dataclass(frozen=True)
class Recipe:
    batches: Callable[[np.random.Generator, int], list[tuple[Samples, Floats]]]
    examples: int
    batch: int
    learning_rate: float
    label_smoothing: float
    annealed: bool
    """Warm up, decay along a cosine, and freeze the normalisation's statistics for the last third."""
    batch_rows: int
    """For inference: see `Detector`."""


RECIPES = {
    "bcam": Recipe(examples.field_batch, 5_120_000, 256, 4e-3, label_smoothing=0, annealed=True, batch_rows=256),
    # 40 epochs of the paper's 15,400 training examples.
    "bcam-paper": Recipe(examples.paper_batch, 616_000, 64, 8e-4, label_smoothing=0.1, annealed=False, batch_rows=8),
}


def train(
    name: str,
    out: Path,
    *,
    count: int | None = None,
    seed: int = 0,
    on_step: Callable[[int, int, float], None] = lambda step, steps, loss: None,
) -> Path:
    """Train in the folder `out`, resuming from its checkpoint, and return the path of the exported model.

    Each step's examples and dropout come from the seed and the step's number, so a resumed run equals an unbroken one.
    """
    if name not in RECIPES:
        raise InputError(f"cannot train {name!r}: choose from {', '.join(RECIPES)}")
    recipe = replace(RECIPES[name], examples=count or RECIPES[name].examples)
    steps = max(1, recipe.examples // recipe.batch)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(seed)
    if device.type == "cpu" and name == "bcam":
        torch.set_num_threads(1)  # its layers are too small to share, and one thread repeats exactly
    network = BcamNet(CONFIGS[name]).to(device)
    optimiser = torch.optim.AdamW(network.parameters(), recipe.learning_rate)

    out.mkdir(parents=True, exist_ok=True)
    checkpoint, run, done = out / f"{name}.checkpoint", [name, steps, seed], 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, device, weights_only=True)
        if saved["run"] != run:
            raise InputError(f"{checkpoint} is from a run with another seed or length: choose another --out")
        network.load_state_dict(saved["network"])
        optimiser.load_state_dict(saved["optimiser"])
        done = saved["done"]
    log.info("training %s on the %s, from step %d of %d", name, device.type.upper(), done, steps)

    saved_at = time.monotonic()
    try:
        while done < steps:
            loss = _step(network, optimiser, recipe, seeds.generator(seeds.TRAINING, seed, done), done / steps)
            done += 1
            on_step(done, steps, loss)
            if time.monotonic() - saved_at > _CHECKPOINT_S:
                _save(checkpoint, run, done, network, optimiser)
                saved_at = time.monotonic()
    finally:
        _save(checkpoint, run, done, network, optimiser)
    return export(network.cpu(), out / f"{name}.onnx", replace(recipe, examples=steps * recipe.batch), seed)


def _save(path: Path, run: list[object], done: int, network: BcamNet, optimiser: torch.optim.Optimizer) -> None:
    partial = path.with_suffix(".partial")
    torch.save(
        {"run": run, "done": done, "network": network.state_dict(), "optimiser": optimiser.state_dict()}, partial
    )
    partial.replace(path)


def _step(
    network: BcamNet, optimiser: torch.optim.Optimizer, recipe: Recipe, rng: np.random.Generator, progress: float
) -> float:
    network.train()
    if recipe.annealed:
        share = min(1, 0.02 + progress / 0.03) * (1 + np.cos(np.pi * progress)) / 2
        optimiser.param_groups[0]["lr"] = float(recipe.learning_rate * share)
        network.blocks.train(progress < 2 / 3)
    torch.default_generator.manual_seed(int(rng.integers(2**62)))
    device = next(network.parameters()).device
    groups = recipe.batches(rng, recipe.batch)
    with torch.no_grad():
        images, sequences = zip(*(network.inputs(as_planes(frames).to(device)) for frames, _ in groups), strict=True)
    labels = torch.from_numpy(np.concatenate([labels for _, labels in groups])).to(device)
    # With two classes, equation 37 is the binary cross-entropy of the logits' difference.
    targets = labels * (1 - recipe.label_smoothing) + recipe.label_smoothing / 2
    loss = functional.binary_cross_entropy_with_logits(
        network.classify(torch.cat(images), torch.cat(sequences)), targets
    )
    optimiser.zero_grad()
    torch.autograd.backward(loss)
    torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
    optimiser.step()
    return loss.item()


def as_planes(frames: Samples) -> Tensor:
    return torch.view_as_real(torch.from_numpy(frames))


def load_network(model: Path) -> BcamNet:
    """The PyTorch network behind an exported model."""
    manifest = Manifest.read(model.with_suffix(".json"), "give a model that `sensed train` wrote")
    network = BcamNet(CONFIGS[manifest.name])
    with np.load(model.with_suffix(".npz")) as weights:
        network.load_state_dict({key: torch.from_numpy(value) for key, value in weights.items()})
    return network.eval()


def _traced(network: BcamNet, receivers: int) -> onnx.ModelProto:
    graph = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # about the tracer, whose graph the tests compare with PyTorch
        torch.onnx.export(
            network.eval(),
            (torch.ones(3, receivers, FRAME_SAMPLES, 2),),
            graph,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=17,
            input_names=["frames"],
            output_names=["score"],
            dynamic_axes={"frames": {0: "batch", 1: "receivers"}, "score": {0: "batch"}},
        )
    return onnx.load_from_string(graph.getvalue())


def _graph(network: BcamNet) -> bytes:
    """A trace holds no branch, so where one receiver takes a shorter way, the graph chooses between two traces."""
    model = _traced(network, 4)
    if isinstance(network.inputs, FieldInputs):
        branches = {}
        for name, trace in (("then_branch", _traced(network, 1)), ("else_branch", model)):
            branches[name] = onnx.compose.add_prefix_graph(trace.graph, name[:4], rename_inputs=False)
            del branches[name].input[:]
        nodes = [
            onnx.helper.make_node("Shape", ["frames"], ["receivers"], start=1, end=2),
            onnx.helper.make_node("Constant", [], ["one"], value_ints=[1]),
            onnx.helper.make_node("Equal", ["receivers", "one"], ["alone"]),
            onnx.helper.make_node("If", ["alone"], ["score"], None, None, None, None, **branches),
        ]
        model.graph.CopyFrom(onnx.helper.make_graph(nodes, "bcam", model.graph.input, model.graph.output))
    return bytes(model.SerializeToString())


def export(network: BcamNet, path: Path, recipe: Recipe, seed: int) -> Path:
    """Write the graph, the weights as plain arrays, and the manifest."""
    graph = _graph(network)
    path.write_bytes(graph)
    np.savez(path.with_suffix(".npz"), **{key: value.numpy() for key, value in network.state_dict().items()})
    Manifest(
        name=path.stem,
        sha256=hashlib.sha256(graph).hexdigest(),
        inputs="frames: float32 [batch, 1 to 16 receivers, 256 samples, I and Q] at 200 kS/s, noise of unit power",
        output="score: float32 [batch], the logit of occupied minus that of vacant",
        parameters=sum(weights.numel() for weights in network.parameters()),
        batch_rows=recipe.batch_rows,
        recipe={
            "command": f"sensed train --model {path.stem} --examples {recipe.examples} --seed {seed}",
            "data": f"simulated afresh for each step by {recipe.batches.__module__}.{recipe.batches.__name__}",
            "examples": recipe.examples,
            "batch": recipe.batch,
            "optimiser": "AdamW",
            "learning_rate": recipe.learning_rate,
            "annealed": recipe.annealed,
            "label_smoothing": recipe.label_smoothing,
            "torch": torch.__version__,
        },
    ).write(path.with_suffix(".json"))
    return path
