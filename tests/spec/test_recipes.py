import pytest
from hypothesis import given
from hypothesis import strategies as st

from skyspot.errors import SkyspotError
from skyspot.spec.architecture import ARCHITECTURES
from skyspot.spec.overrides import parse_overrides
from skyspot.spec.recipe import Recipe, resolve
from skyspot.spec.study import read_study


@pytest.mark.parametrize(
    ("name", "epochs", "batch", "optimizer", "tile_px"),
    [
        ("zhao-dior", 180, 32, "adam", None),
        ("zhao-dota", 180, 32, "adam", 1024),
        ("min-dota-small", 200, 16, "sgd", 1024),
        ("min-visdrone", 300, 16, "sgd", None),
        ("min-nwpu", 300, 16, "sgd", None),
    ],
)
def test_a_recipe_holds_its_experiment(name, epochs, batch, optimizer, tile_px):
    architecture, recipe = resolve(None, name, {})
    assert (recipe.epochs, recipe.batch, recipe.optimizer, recipe.tile_px) == (epochs, batch, optimizer, tile_px)
    assert (recipe.crop_px, recipe.rate, recipe.momentum, recipe.nms_iou) == (640, 0.01, 0.937, 0.65)
    assert recipe.report_on == "test"
    preset = ARCHITECTURES["yolov7-improved" if name.startswith("zhao") else "yolo-dcti"]
    assert architecture.model_copy(update={"anchors": None}) == preset
    assert (architecture.anchors is not None) == name.startswith("min")


def test_a_papers_network_gets_the_default_recipe_and_a_papers_recipe_serves_any_network():
    assert resolve("yolo-dcti", None, {})[1] == Recipe()
    assert resolve("skyspot-s", "min-nwpu", {})[0] == ARCHITECTURES["skyspot-s"]


def test_the_users_settings_win_over_their_file_and_that_over_the_one_it_extends(tmp_path):
    (path := tmp_path / "mine.toml").write_bytes(b'\xef\xbb\xbfextends = "min-nwpu"\r\nbatch = 4\r\nrate = 0.1\r\n')
    architecture, recipe = resolve(None, path, parse_overrides(["Rate = 0.2", "cot-kernel=5", "zoom=0.8,1.2"]))
    assert (recipe.optimizer, recipe.batch, recipe.rate, recipe.zoom) == ("sgd", 4, 0.2, (0.8, 1.2))
    assert architecture.cot_kernel == 5


@pytest.mark.parametrize(
    ("pair", "message"),
    [("batch", "no value"), ("bacth=1", "Did you mean batch"), ("crop_px=100", "multiple of 32"), ("rate=nan", "rate")],
)
def test_a_bad_setting_is_named(pair, message):
    with pytest.raises(SkyspotError, match=message):
        resolve(None, None, parse_overrides([pair]))


@given(
    st.sampled_from([*Recipe.model_fields, "head", "anchors", "strides_px"]),
    st.text("01.,[]-etruafls\"'\n ", max_size=6),
)
def test_any_typed_value_is_taken_or_refused_clearly(key, text):
    try:
        _, recipe = resolve(None, None, parse_overrides([f"{key}={text}"]))
    except SkyspotError as error:
        assert key in str(error)
    else:
        assert Recipe.model_validate_json(recipe.model_dump_json()) == recipe


@pytest.mark.parametrize(
    ("study", "baseline", "preset"),
    [
        ("zhao2024", "yolov7", "yolov7-improved"),
        ("zhao2024", "yolov7-tiny", "yolov7-tiny-improved"),
        ("min2023", "yolov7", "yolo-dcti"),
        ("min2023", "yolov7-tiny", "yolo-dcti-tiny"),
    ],
)
def test_a_study_ends_on_its_papers_preset_and_all_its_rows_differ(study, baseline, preset):
    plan = read_study(study)
    tables = {name: [resolve(baseline, None, row)[0] for row in plan.variants(name).values()] for name in plan.tables}
    assert tables["cumulative"][-1] == ARCHITECTURES[preset]
    assert all(len(set(rows)) == len(rows) for rows in tables.values())


def test_a_list_may_be_typed_as_bare_words_or_one_number():
    architecture, recipe = resolve(None, None, parse_overrides(["classes=ship, oil tank", "strides_px=8"]))
    assert (recipe.classes, architecture.strides_px) == (("ship", "oil tank"), (8,))
