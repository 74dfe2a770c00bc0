import numpy as np
import pytest

from skyspot.formats.dataset import Dataset, LabelledImage
from skyspot.geometry import Detections
from skyspot.sampling.crop import Crop
from skyspot.scoring.scenes import labelled_pixels
from skyspot.spec.recipe import Recipe
from skyspot.training.batches import collate
from skyspot.training.schedule import rate_share, shrunk_side_px
from skyspot.training.sizing import choose_first_size, choose_scale
from skyspot.training.validation import sample_ground


def squares(sides, labels=None):
    return Detections([[0, 0, side, side] for side in sides], labels=labels)


@pytest.mark.parametrize(("side", "scale"), [(78, 0.25), (19, 1.0), (5, 1.4)])
def test_the_scale_follows_the_small_objects(side, scale):
    assert choose_scale(squares([side] * 30 + [10 * side] * 30)) == scale


def test_a_rare_class_of_small_objects_sets_the_scale():
    assert choose_scale(squares([200] * 1000 + [39] * 30, [0] * 1000 + [1] * 30)) == 0.5


@pytest.mark.parametrize(("side", "first_size"), [(12, 1), (19, 0.625)])
def test_crops_start_small_only_where_the_objects_can_bear_it(side, first_size):
    assert choose_first_size(squares([side] * 30 + [10 * side] * 30)) == first_size


def test_the_default_rate_warms_up_stays_flat_and_falls():
    shares = [rate_share(Recipe(), step, step / 1000, 10) for step in (0, 14, 29, 300, 650, 1000)]
    assert shares == pytest.approx([1 / 30, 0.5, 1, 1, 0.51, 0.02])


def test_warm_up_takes_a_tenth_of_the_run_at_most():
    recipe = Recipe(schedule="cosine", final_rate=0.1, warmup_epochs=3)
    assert rate_share(recipe, 100, 0.1, steps_per_epoch=1000) == pytest.approx(
        0.1 + 0.9 * (1 + np.cos(0.1 * np.pi)) / 2
    )


@pytest.mark.parametrize(
    ("crop_px", "first_size", "sides"),
    [
        (256, 0.625, [160, 192, 224, 256, 256]),
        (256, 1, [256] * 5),
        (160, 0.1, [128] * 3 + [160] * 2),
        (64, 0.5, [64] * 5),
    ],
)
def test_crops_grow_to_their_full_size(crop_px, first_size, sides):
    recipe = Recipe(crop_px=crop_px, first_size=first_size)
    assert [shrunk_side_px(recipe, fraction) for fraction in (0, 0.25, 0.5, 0.75, 1)] == sides


@pytest.mark.parametrize(("bands", "dtype"), [(1, np.uint8), (3, np.uint8), (6, np.float32)])
def test_a_shrunk_batch_keeps_its_boxes_and_its_mask_on_their_pixels(bands, dtype):
    pixels, background = np.zeros((256, 256, bands), dtype), np.ones((256, 256), bool)
    pixels[32:64, 128:192], background[192:, :64] = 200, False
    batch = collate([Crop(pixels, Detections([[128, 32, 192, 64]]), background, ("a",))]).shrunk_to(160)
    assert batch.boxes.tolist() == [[[80, 20, 120, 40]]]
    assert (batch.pixels.shape, batch.pixels.dtype) == ((1, 160, 160, bands), dtype)
    assert batch.pixels[0, 20:40, 80:120].min() > 199 and (batch.pixels > 1).sum() == 20 * 40 * bands
    assert not batch.background[0, 120:, :40].any() and (~batch.background).sum() == 40 * 40


def test_a_validation_sample_is_fixed_and_cuts_down_one_huge_scene(tmp_path):
    many = Dataset(("a",), tuple(LabelledImage(str(n), tmp_path, 100, 100, squares([9])) for n in range(40)), "csv")
    assert len(sample_ground(many, 0.25).images) == 10
    assert sample_ground(many, 0.25).images == sample_ground(many, 0.25).images

    corners = np.random.default_rng(0).uniform(0, 20_000, (2000, 2))
    huge = LabelledImage("huge", tmp_path, 20_000, 20_000, Detections(np.hstack([corners, corners + 9])))
    (part,) = sample_ground(many.with_images([huge]), 0.01).images
    assert labelled_pixels(part) <= 0.01 * 20_000**2 + 1
    assert 0 < part.target_count < 50
