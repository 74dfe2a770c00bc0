from types import SimpleNamespace

import pytest
from toy_data import QUICK, write_squares

import skyspot
from skyspot.training import finish
from skyspot.training.finish import confirmed_loss


@pytest.mark.parametrize(
    ("before", "after", "loss"),
    [
        ((0.9, 0.5), (0.89, 0.499), 0.0018),
        ((0.9, 0.5), (0.88, 0.48), 0.02),
        ((0.25, 0.1), (0.24, 0.096), 0.01),
        ((0.9, 0.5), (0.0, 0.0), 0.9),
        ((0.9, None), (0.89, None), 0.01),
        ((0.0, 0.0), (0.0, 0.0), 0.0),
    ],
    ids=["one box slips", "damage", "damage to low scores", "ruin", "one threshold", "nothing learnt"],
)
def test_a_fall_in_map50_counts_as_far_as_map_bears_it_out(before, after, loss):
    scores = (SimpleNamespace(map50=map50, map=mean) for map50, mean in (before, after))
    assert confirmed_loss(*scores) == pytest.approx(loss)


@pytest.mark.parametrize(("loss", "precision"), [(0.004, "int8"), (0.006, "float32")])
def test_8_bits_are_shipped_unless_they_lose_too_much(tmp_path, monkeypatch, loss, precision):
    monkeypatch.setattr(finish, "confirmed_loss", lambda *_: loss)
    data = write_squares(tmp_path / "squares").parent
    assert (
        skyspot.train(data, tmp_path / "run", epochs=1, settings=QUICK | {"quantize": True}).info.precision == precision
    )
