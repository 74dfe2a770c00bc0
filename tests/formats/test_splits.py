import shutil
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from labelled import grid_of_boxes, read, write_files, write_layer, write_scene
from pydantic import TypeAdapter
from rasters import north_up, texture, write_raster

from skyspot.errors import SkyspotError
from skyspot.formats.dataset import Dataset, LabelledImage
from skyspot.formats.splits import split_dataset
from skyspot.formats.tiling import tile_dataset
from skyspot.formats.trained_on import TrainedOn, held_out, record_training, unseen
from skyspot.geometry import Detections

TWO_WAY, THREE_WAY = (0.8, 0.2, 0.0), (0.6, 0.2, 0.2)


def pictures(folder, names, counts=None, splits=None):
    write_files(folder, dict.fromkeys(names))
    images = [
        LabelledImage(name, folder / name, 100, 80, Detections(grid_of_boxes(80, 8, 4)[:count]), split=split)
        for name, count, split in zip(names, counts or [5] * len(names), splits or [None] * len(names), strict=True)
    ]
    return Dataset(("ship",), tuple(images), "csv")


def numbered(count):
    return [f"{number}.png" for number in range(count)]


def names(dataset):
    return {image.name for image in dataset.images}


def ground_and_objects(part, offsets):
    """A part's ground, and its targets' boxes, in the frame that the images share."""
    moved = [shapely.affinity.translate(image.ground, offsets[image.name]) for image in part.images]
    objects = [image.objects.moved(offset=(offsets[image.name], 0)) for image in part.images]
    boxes = {tuple(box) for some in objects for box in some.boxes[some.flags == 0].round(2).tolist()}
    return shapely.union_all(moved), boxes


def assert_apart(splits, offsets):
    parts = [ground_and_objects(part, offsets) for part in (splits.train, splits.val, splits.test) if part.images]
    assert len(parts) > 1
    for (ground, boxes), (other_ground, other_boxes) in combinations(parts, 2):
        assert (ground & other_ground).area < 0.5
        assert not boxes & other_boxes


def test_a_split_by_scene_is_repeatable_and_holds_its_share_of_the_objects(tmp_path):
    dataset = pictures(tmp_path, numbered(12), [60, 50, 40, 20, 9, 8, 5, 3, 2, 2, 1, 0])
    splits = split_dataset(dataset, TWO_WAY)
    assert 36 <= splits.val.target_count <= 44
    assert names(splits.train) == names(dataset) - names(splits.val)
    assert names(split_dataset(dataset.with_images(reversed(dataset.images)), TWO_WAY).val) == names(splits.val)


def test_declared_splits_win_and_what_is_lacking_is_carved_from_train(tmp_path):
    dataset = pictures(tmp_path, numbered(10), splits=["train"] * 8 + ["test"] * 2)
    carved = split_dataset(dataset, THREE_WAY)
    assert names(carved.test) == {"8.png", "9.png"}
    assert (len(carved.train.images), len(carved.val.images)) == (6, 2)
    declared = dataset.with_images([*carved.train.images, *carved.val.images, *carved.test.images])
    assert names(split_dataset(declared, TWO_WAY).val) == names(carved.val)
    again = split_dataset(declared, (0.8, 0.1, 0.1), resplit=True)
    assert [len(part.images) for part in (again.train, again.val, again.test)] == [8, 1, 1]


@pytest.mark.parametrize(
    "pattern",
    [
        "P{}__1__{}00___0.png",
        "000000{}_0000{}_d_0000001.jpg",
        "s{}_{}00_0.png",
        "s{}_tile_{}.png",
        "s{}_png.rf.ab{}.png",
    ],
)
def test_images_named_after_one_parent_stay_together(tmp_path, pattern):
    parents = {pattern.format(parent, child): parent for parent in range(5) for child in range(4)}
    splits = split_dataset(pictures(tmp_path, list(parents)), TWO_WAY)
    assert len({parents[name] for name in names(splits.val)}) == 1
    assert len(splits.val.images) == 4


def test_copies_of_one_file_stay_together(tmp_path):
    dataset = pictures(tmp_path, numbered(10))
    for number in range(5):
        shutil.copy(tmp_path / f"{number}.png", tmp_path / f"{number + 5}.png")
    first, second = sorted(int(name[0]) for name in names(split_dataset(dataset, TWO_WAY).val))
    assert second == first + 5


@pytest.fixture(scope="module")
def one_picture(tmp_path_factory):
    return pictures(tmp_path_factory.mktemp("one"), ["a.png"])


@given(seed=st.integers(0, 999), count=st.integers(15, 80), fractions=st.sampled_from([(0.8, 0.2, 0), THREE_WAY]))
def test_one_scene_is_cut_with_no_pixel_or_object_on_both_sides(one_picture, seed, count, fractions):
    generator = np.random.default_rng(seed)
    starts = generator.uniform(0, 68, (count, 2))
    objects = Detections(np.hstack([starts, starts + generator.uniform(2, 12, (count, 2))]))
    dataset = one_picture.with_images([replace(one_picture.images[0], objects=objects)])
    splits = split_dataset(dataset, fractions)
    assert_apart(splits, {"a.png": 0})
    assert splits.train.target_count + splits.val.target_count + splits.test.target_count == count
    assert abs(splits.val.target_count / count - 0.2) < 0.15
    left = unseen(dataset, [record_training(splits.train)])
    assert left.target_count == count - splits.train.target_count


def test_scenes_that_overlap_on_the_ground_are_cut_together(tmp_path):
    offsets = {"a.tif": 0, "b.tif": 100}
    for name, left in offsets.items():
        write_scene(tmp_path / name, left_px=left)
    write_layer(tmp_path / "l.gpkg", [box for box in grid_of_boxes(300) if box[3] < 200])
    dataset = read(tmp_path, static_objects=True)
    splits = split_dataset(dataset, TWO_WAY)
    assert_apart(splits, offsets)
    assert held_out(dataset, [record_training(splits.train)])[0].target_count == splits.val.target_count


@pytest.mark.parametrize("pattern", ["P1__1__{}___0.png", "P1_{}_0_{}_80.png", "P1_7_{}_0_{}_80.png"])
def test_overlapping_tiles_of_one_scene_are_cut_by_ground(tmp_path, pattern):
    offsets = {pattern.format(left, left + 100): left for left in (0, 64, 128)}
    dataset = pictures(tmp_path, list(offsets), [81] * 3)
    splits = split_dataset(dataset, TWO_WAY)
    assert_apart(splits, offsets)
    assert held_out(dataset, [record_training(splits.train)])[0].target_count == splits.val.target_count


def test_one_sequence_is_split_in_order_with_a_warning(tmp_path, caplog):
    splits = split_dataset(pictures(tmp_path, [f"flight_frame_{number}.png" for number in range(5)]), TWO_WAY)
    assert names(splits.val) == {"flight_frame_4.png"}
    assert "scores will be too high" in caplog.text


def test_one_object_cannot_be_split(tmp_path):
    with pytest.raises(SkyspotError, match=r"too few.*--val"):
        split_dataset(pictures(tmp_path, ["a.png"], [1]), TWO_WAY)


def test_training_images_are_known_after_they_are_moved_and_renamed(tmp_path):
    dataset = pictures(tmp_path, numbered(5))
    splits = split_dataset(dataset, TWO_WAY)
    record = record_training(splits.train)
    moved = dataset.with_images(
        replace(image, name=f"new{image.name}", path=image.path.rename(tmp_path / f"new{image.name}"), split="val")
        for image in dataset.images
    )
    left, words = held_out(moved, [record])
    assert names(left) == {f"new{name}" for name in names(splits.val)}
    assert "did not train on" in words


def test_only_an_explicit_split_scores_training_images_and_says_so(tmp_path):
    dataset = pictures(tmp_path, numbered(2), splits=["train", "val"])
    records = [record_training(dataset)]
    with pytest.raises(SkyspotError, match="trained on every labelled object of the declared val split"):
        held_out(dataset, records)
    assert held_out(dataset, records, "train")[1] == "the declared train split, including 1 that the model trained on"
    assert names(held_out(dataset, [])[0]) == {"1.png"}
    with pytest.raises(SkyspotError, match="Choose from train, val, all"):
        held_out(dataset, [], "test")


def test_several_splits_are_scored_together(tmp_path):
    dataset = pictures(tmp_path, numbered(3), splits=["train", "val", "test"])
    chosen, words = held_out(dataset, [], "Valid, test")
    assert (names(chosen), words) == ({"1.png", "2.png"}, "the declared val and test splits")
    with pytest.raises(SkyspotError, match="no such split"):
        held_out(dataset, [], "val,all")


def test_tiles_of_a_training_scene_and_the_scene_of_training_tiles_are_not_new(tmp_path):
    scene, tiles = pictures(tmp_path, ["P1.png"], [81]), pictures(tmp_path, ["P1__2__0___0.png", "P2__1__0___0.png"])
    assert names(unseen(tiles, [record_training(scene)])) == {"P2__1__0___0.png"}
    assert not unseen(scene, [record_training(tile_dataset(scene, 64, 16))]).images
    tiles = tiles.with_images(replace(image, objects=scene.images[0].objects.moved(2)) for image in tiles.images)
    assert unseen(scene, [record_training(tiles)]).images[0].area.area == pytest.approx(100 * 80 - 50 * 40)


def test_trained_ground_is_new_only_if_its_objects_are_others(tmp_path):
    boxes = np.array(grid_of_boxes(200))
    labels, moved = (
        write_layer(tmp_path / "l.gpkg", boxes.tolist()),
        write_layer(tmp_path / "m.gpkg", (boxes - 6).tolist()),
    )
    record = record_training(read(write_scene(tmp_path / "a.tif"), labels=labels))
    stored = TypeAdapter(TrainedOn)
    assert stored.validate_json(stored.dump_json(record)) == record
    again = write_scene(tmp_path / "b.tif")
    assert not unseen(read(again, labels=labels), [record]).images
    assert unseen(read(again, labels=moved), [record]).target_count == len(boxes)


@pytest.mark.parametrize("pattern", ["frame_{:06}.png", "frame{}.png", "DJI_{:04}.JPG", "tile_{}.png"])
def test_a_bare_sequence_is_split_in_order_and_several_by_folder(tmp_path, pattern):
    frames = [pattern.format(number) for number in range(1, 16)]
    assert names(split_dataset(pictures(tmp_path, frames), TWO_WAY).val) == set(frames[-3:])
    flights = pictures(tmp_path, [f"{flight}/{frame}" for flight in "abcde" for frame in frames[:3]])
    assert len({name[0] for name in names(split_dataset(flights, TWO_WAY).val)}) == 1


def test_a_split_in_order_of_name_still_keeps_copies_together(tmp_path):
    frames = [f"frame_{number}_png.rf.{copy}.png" for number in range(4) for copy in "abc"]
    assert names(split_dataset(pictures(tmp_path, frames), TWO_WAY).val) == set(frames[-3:])
    dataset = pictures(tmp_path, [f"frame_{number}.png" for number in range(10)])
    shutil.copy(tmp_path / "frame_0.png", tmp_path / "frame_9.png")
    assert {"frame_0.png", "frame_9.png"} <= names(split_dataset(dataset, TWO_WAY).train)


def test_scenes_named_alike_may_lie_on_other_continents(tmp_path):
    images = []
    for month, crs in enumerate(["EPSG:32633", "EPSG:32618", "EPSG:32648", "EPSG:32603"]):
        pixels, on_equator = texture(100, 80, seed=month), north_up(north=1000)
        path = write_raster(tmp_path / f"port_2021_{month}.tif", pixels, crs=crs, transform=on_equator)
        images.append(LabelledImage(path.name, path, 100, 80, Detections(grid_of_boxes(80))))
    splits = split_dataset(Dataset(("ship",), tuple(images), "csv"), TWO_WAY)
    assert (splits.train.target_count, splits.val.target_count) == (48, 16)


def test_a_training_image_that_was_saved_again_is_known_by_its_name_and_objects(tmp_path):
    trained = pictures(tmp_path, ["a.jpg", "b.jpg"])
    first, second = trained.images
    trained = trained.with_images([first, second.within(shapely.box(0, 0, 100, 28))])
    stored = TypeAdapter(TrainedOn)
    record = stored.validate_json(stored.dump_json(record_training(trained)))
    assert record == record_training(trained)
    again = pictures(tmp_path, ["a.png", "b.png", "c.png"])
    assert {image.name: image.target_count for image in unseen(again, [record]).images} == {"b.png": 2, "c.png": 5}
    namesakes = again.with_images(replace(image, objects=image.objects.moved(offset=(0, 3))) for image in again.images)
    assert unseen(namesakes, [record]).images == namesakes.images
