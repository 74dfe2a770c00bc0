import pytest
from labelled import read, rows, write_files

from skyspot.errors import SkyspotError

HEADER = "image,class,xmin,ymin,xmax,ymax\n"


def read_csv(folder, text, **options):
    return read(write_files(folder, {"a.jpg": None, "labels.csv": text}), **options)


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "a.jpg,ship,10.5,20,30,60",
        "\ufeffY_Max;X Min;Label;FileName;ymin;XMAX\r\n\r\n60;10,5;ship;a.jpg;20;30\r\n;;;;;\r\n",
        "Harbour survey, May\n\n" + HEADER + " a.jpg , ship , 10.5 , 20 , 30 , 60 ,,\n" + HEADER,
        "sep=;\n" + HEADER.replace(",", ";") + "a;ship;10.5;20;30;60",
        HEADER.replace(",", "\t") + "C:\\photos\\a.jpg\tship\t10,50\t20\t30\t60",
        '"image","class","xmin","ymin","xmax","ymax"\r"a.jpg","ship","10,5","20","30","60"\r',
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,100,80,ship,10.5,20,30,60",
        "species,left,top,width,height\nship,10.5,20,19.5,40",
        "name,cx,cy,w,h\nship,20.25,40,19.5,40",
        'id,image_id,geometry,class\n1,a.jpg,"[(10.5, 20), (30, 20), (30, 60), (10.5, 60), (10.5, 20)]",ship',
        'class,WKT\nship,"POLYGON ((10.5 20, 30 20, 30 60, 10.5 20))"',
    ],
)
def test_every_spelling_reads_the_same(tmp_path, text):
    assert rows(read_csv(tmp_path, text)) == [("a.jpg", "ship", (10.5, 20, 30, 60), 0)]


@pytest.mark.parametrize(
    ("cells", "right"),
    [
        ("10,5;20;1.030,5;60", 1030.5),
        ("10,5;20;1.030;60", 1030),
        ("10,5;20;30,125;60", 30.12),
        ("10.5;20;1 030;60", 1030),
    ],
)
def test_one_clear_number_settles_the_decimal_mark(tmp_path, cells, right):
    assert rows(read_csv(tmp_path, "xmin;ymin;xmax;ymax\n" + cells))[0][2] == (10.5, 20, right, 60)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("xmin;ymin;xmax;ymax\n1;2;1,030;60", "csv:2: 1,030 could have decimals or be in the thousands"),
        (HEADER + "a.jpg,ship,10,5,20,30,60", "csv:2: the row has 7 cells"),
        (HEADER + "\na.jpg,ship,10,,30,60", "csv:3: a coordinate is blank"),
        (HEADER + "b.jpg,ship,10,20,30,60", "csv:2: there is no image 'b.jpg'"),
        (HEADER + 'a.jpg,"ship,10,20,30,60\na.jpg,ship,10,20,30,60\n', "quote"),
        (HEADER + "a.jpg,ship,,,,", "csv:2: a coordinate is blank"),
        ('xmin,ymin,xmax,ymax,class\n1,1,5,5,"ship\n2,2,5,5,ship', "never closed"),
        (HEADER + "a.jpg,ship", "csv:2: the row has 2 cells"),
        (HEADER + "a.jpg,a,1,1,5,5\na.jpg,b,2,2,5,5\na.jpg,,3,3,5,5", "csv:4: the label has no class"),
        ("a.jpg,10,20,30,60,ship", "no header.*starts with 'a.jpg"),
        ("", "is empty"),
        (HEADER, "no label belongs to any image"),
        ("x,y\n5,5", "csv:2: this label is a point.*--point-size"),
        ("x,y,x\n5,5,6", "two columns have one name"),
    ],
)
def test_doubtful_tables_are_refused(tmp_path, text, message):
    with pytest.raises(SkyspotError, match=message):
        read_csv(tmp_path, text)


def test_other_encodings_are_refused_by_name(tmp_path):
    (write_files(tmp_path, {"a.jpg": None}) / "a.csv").write_bytes((HEADER + "a.jpg,bâteau,1,1,5,5").encode("cp1252"))
    with pytest.raises(SkyspotError, match=r"a.csv:2: this is not UTF-8"):
        read(tmp_path)


def test_names_that_look_the_same_are_one_class(tmp_path, caplog):
    names = ["petit bâteau", "petit\u00a0ba\u0302teau\0", "Petit  Bâteau", "petit bâteau."]
    dataset = read_csv(tmp_path, HEADER + "".join(f"a.jpg,{name},1,1,5,5\n" for name in names))
    assert dataset.written == {"petit bâteau": 3, "petit bâteau.": 1}
    assert "look alike" in caplog.text


def test_the_class_column_can_be_chosen_or_absent(tmp_path):
    text = "class,Kind,xmin,ymin,xmax,ymax\nship,ferry,1,1,5,5"
    assert read_csv(tmp_path, text, class_column="kind").classes == ("ferry",)
    assert read_csv(tmp_path, text, class_column="none").classes == ("object",)
    with pytest.raises(SkyspotError, match=r"no column 'sort'. It has class, Kind"):
        read_csv(tmp_path, text, class_column="sort")
    with pytest.raises(SkyspotError, match="2,001 different class names"):
        read_csv(tmp_path, HEADER + "".join(f"a.jpg,{number},1,1,5,5\n" for number in range(2001)))


def test_images_of_one_name_are_told_apart_by_folder(tmp_path):
    write_files(tmp_path, {"a/1.jpg": None, "b/1.jpg": None, "l.csv": HEADER + "a/1.jpg,ship,1,1,5,5\nb/1.jpg,,,,,"})
    assert {image.name: len(image.objects) for image in read(tmp_path).images} == {"a/1.jpg": 1, "b/1.jpg": 0}
    assert len(read(tmp_path / "b" / "1.jpg", labels=tmp_path / "l.csv").images[0].objects) == 0
    with pytest.raises(SkyspotError, match=r"'1.jpg' could be a/1.jpg, b/1.jpg"):
        read(write_files(tmp_path, {"l.csv": HEADER + "1.jpg,ship,1,1,5,5"}))


@pytest.mark.parametrize("options", [{"point_size": "15px"}, {"point_size": "1.5 m", "gsd_m": 0.1}])
def test_points_become_boxes(tmp_path, options):
    dataset = read_csv(tmp_path, "x,y,label\n50,40,bird", **options)
    assert dataset.points
    assert rows(dataset) == [("a.jpg", "bird", (42.5, 32.5, 57.5, 47.5), 0)]


@pytest.mark.parametrize(("size", "message"), [("15", "and its unit"), ("0px", "above zero"), ("2m", "Give --gsd")])
def test_a_point_size_is_never_guessed(tmp_path, size, message):
    with pytest.raises(SkyspotError, match=message):
        read_csv(tmp_path, "x,y\n50,40", point_size=size)


@pytest.mark.parametrize("pattern", ["{}.csv", "{}/labels.csv"])
def test_a_file_for_each_split_declares_it_by_its_name_or_its_folder(tmp_path, pattern):
    splits = {"a.jpg": "train", "b.jpg": "val"}
    files = {pattern.format(split): f"{HEADER}{name},ship,10,20,30,60" for name, split in splits.items()}
    dataset = read(write_files(tmp_path, files | {"images/a.jpg": None, "images/b.jpg": None}))
    assert {image.name: image.split for image in dataset.images} == splits
