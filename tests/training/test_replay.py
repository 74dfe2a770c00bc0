"""Work that is replayed as a CUDA graph replays it: the same operators on the same memory, with no Python between."""

import copy

import numpy as np
import pytest
import torch
from models import TINY, tiny_info, tiny_network
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from training.toy_batches import draw_batches

from skyspot.nn import graphs
from skyspot.nn.runtime import TorchRuntime
from skyspot.spec.recipe import Recipe
from skyspot.training.launch import Place
from skyspot.training.learner import Learner
from skyspot.training.team import Team

RECIPE = Recipe(crop_px=64, first_size=1, batch=2, scale=1, symmetries="all")
ALONE = Team(Place(), torch.device("cpu"))
NEED_THE_HOST = {"_local_scalar_dense", "nonzero", "masked_select", "bincount"}


class Tape(TorchDispatchMode):
    """Stands in for a graph. Recording runs each operator, and then puts back what that overwrote."""

    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, operator, _, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        if name in NEED_THE_HOST or (name == "index" and any(i is not None and i.dtype == torch.bool for i in args[1])):
            raise RuntimeError(f"{name} is not permitted when a stream is capturing")
        for value, argument in zip(args, operator._schema.arguments, strict=False):
            if (argument.alias_info and argument.alias_info.is_write) or argument.name.startswith("running_"):
                self.overwritten += [(part.data, part.data.clone()) for part in tree_leaves(value) if part is not None]
        output = operator(*args, **kwargs or {})
        if torch.Tag.inplace_view not in operator.tags:
            self.calls.append((operator, args, kwargs or {}, output))
        return output

    def undo(self):
        for place, before in reversed(self.overwritten):
            place.copy_(before)

    @torch.no_grad()
    def replay(self):
        for operator, *parts in self.calls:
            args, kwargs, output = tree_map_only(torch.Tensor, lambda tensor: tensor.data, parts)  # unseen by autograd
            for place, value in zip(tree_leaves(output), tree_leaves(operator(*args, **kwargs)), strict=True):
                if torch.is_tensor(place) and torch.is_tensor(value) and place.data_ptr() != value.data_ptr():
                    place.copy_(value)


@pytest.fixture(autouse=True)
def plain_float32(monkeypatch):
    for module in ("nn.devices", "nn.runtime"):
        monkeypatch.setattr(f"skyspot.{module}.compute_type", lambda _: torch.float32)
    monkeypatch.setattr("skyspot.training.muon.has_bfloat16", lambda _: False)


def record_on_tapes(monkeypatch):
    """For all `Graphs` that are made from now on. Returns the list of tapes, as it will grow."""
    tapes, start = [], graphs.Graphs.__init__

    def start_active(self, *arguments):
        start(self, *arguments)
        self.active = True

    def record(_, work, inputs):
        tape = Tape()
        try:
            with tape:
                output = work(*inputs)
        finally:
            tape.undo()
        tapes.append(tape)
        return graphs._Recording(tape, inputs, output)

    monkeypatch.setattr(graphs.Graphs, "__init__", start_active)
    monkeypatch.setattr(graphs.Graphs, "_record", record)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", tuple)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (2, 3))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 1)
    monkeypatch.setattr(torch._C, "_cuda_endAllocateToPool", lambda *_: None, raising=False)
    return tapes


@pytest.fixture
def batches(tmp_path):
    drawn = draw_batches(tmp_path, RECIPE, steps=9)
    return [batch.padded_to(40) if step % 3 == 2 else batch for step, batch in enumerate(drawn)]


def learnt(network, batches, recipe=RECIPE):
    learner = Learner(copy.deepcopy(network), recipe, ALONE, pretrained=False)
    return [learner.learn(batch, 0.001 * step) for step, batch in enumerate(batches)], learner.state()


@pytest.mark.parametrize(
    ("changes", "settings"),
    [({}, {}), ({"loss": "yolov7", "auxiliary": True}, {"optimizer": "sgd", "accumulate": 3})],
    ids=["default", "anchored, in summed steps"],
)
def test_replayed_steps_learn_what_plain_ones_do(batches, monkeypatch, caplog, changes, settings):
    network, recipe = tiny_network(tiny_info(architecture=TINY.changed(changes))), RECIPE.model_copy(update=settings)
    tapes = record_on_tapes(monkeypatch)
    replayed = learnt(network, batches, recipe)
    assert len(tapes) == 2 * 2 + (0 if settings else 3) and not caplog.text  # two paddings, and Muon's three phases
    monkeypatch.setattr(graphs, "MOST_GRAPHS", 0)
    torch.testing.assert_close(replayed, learnt(network, batches, recipe), atol=0, rtol=0)


def test_a_block_that_cannot_be_recorded_costs_no_step(batches, monkeypatch, caplog):
    network = tiny_network(tiny_info())
    network.neck.register_forward_pre_hook(lambda _, inputs: inputs[0][8].sum().item() * 0 or None)
    plain_losses, _ = learnt(network, batches[:3])
    record_on_tapes(monkeypatch)
    torch.testing.assert_close(learnt(network, batches[:3])[0], plain_losses, atol=1e-3, rtol=1e-3)
    assert caplog.text.count("without CUDA graphs") == 1


def test_nothing_is_recorded_unless_as_much_memory_again_is_free(batches, monkeypatch, caplog):
    tapes = record_on_tapes(monkeypatch)
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 2)
    assert all(learnt(tiny_network(tiny_info()), batches[:5])[0])
    assert not tapes and not caplog.text


def test_replayed_tiles_get_their_own_outputs(monkeypatch):
    network = tiny_network(tiny_info())
    tiles = np.random.default_rng(0).integers(0, 256, (12, 64, 64, 3), np.uint8)
    plain, tapes = list(map(TorchRuntime(network, ALONE.device), tiles)), record_on_tapes(monkeypatch)
    np.testing.assert_equal(list(map(TorchRuntime(network, ALONE.device), tiles)), plain)
    assert len(tapes) == 1
