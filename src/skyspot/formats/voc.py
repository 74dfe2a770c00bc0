"""Pascal VOC: an XML file for each image. Also the rotated boxes of DIOR-R and of roLabelImg, which HIT-UAV uses."""

from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from skyspot.formats.dataset import LabelledImage
from skyspot.formats.label_files import class_names, with_stems
from skyspot.formats.sheet import Label, Sheet
from skyspot.formats.text import (
    BadLabel,
    is_set,
    numbers,
    read_bytes,
    spell,
    turned_corners,
    with_rotation,
    write_lines,
)
from skyspot.geometry import Flag

MAX_DEPTH = 100
BOX = ("xmin", "ymin", "xmax", "ymax")
TURNED_BOX = ("cx", "cy", "w", "h", "angle")
CORNERS = tuple(f"{axis}_{at}" for at in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy")


def read(sheet: Sheet, sources: Sequence[Path]) -> None:
    for index, path in sheet.paired(sources, ".xml"):
        try:
            annotation = _read_xml(path)
        except BadLabel as cause:
            sheet.reject(path, cause)
            del sheet.images[index]
            sheet.unreadable.add(index)
            continue
        sheet.check_size(index, annotation.findtext("size/width"), annotation.findtext("size/height"), path)
        for number, element in enumerate(annotation.findall("object"), 1):
            sheet.add(index, f"{path}, object {number}", _parse, element, sheet.options.oriented)


def write(images: Iterable[LabelledImage], classes: Sequence[str], out: Path, *, scored: bool) -> None:
    """Fill the folder `out` with a file for each image. Oriented objects get DIOR-R's corners beside their box."""
    out.mkdir(parents=True, exist_ok=True)
    for stem, image in with_stems(images):
        annotation = Element("annotation")
        SubElement(annotation, "filename").text = PurePosixPath(image.name).name
        _add_numbers(SubElement(annotation, "size"), ("width", "height"), (image.width, image.height))
        objects = image.objects
        for row, name in enumerate(class_names(objects, classes)):
            element = SubElement(annotation, "object")
            SubElement(element, "name").text = name
            _add_numbers(element, ["difficult"], [objects.flags[row] > 0])
            if scored:
                SubElement(element, "score").text = f"{objects.scores[row]:.6f}"
            _add_numbers(SubElement(element, "bndbox"), BOX, objects.boxes[row])
            if objects.corners is not None:
                _add_numbers(SubElement(element, "robndbox"), CORNERS, objects.corners[row].flat)
        ElementTree.indent(annotation)
        write_lines(out / f"{stem}.xml", [ElementTree.tostring(annotation, "unicode")])


def _add_numbers(parent: Element, tags: Iterable[str], values: Iterable[float]) -> None:
    for tag, value in zip(tags, values, strict=True):
        SubElement(parent, tag).text = spell([value])


def _read_xml(path: Path) -> Element:
    try:
        root = ElementTree.fromstring(read_bytes(path).lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise BadLabel(f"this cannot be read as XML ({error}). Mend it, and save it as UTF-8.") from None
    if root.tag != "annotation":
        raise BadLabel(f"the root element is <{root.tag:.60}>, where VOC has <annotation>. Export the labels as VOC.")
    level = [root]
    for _ in range(MAX_DEPTH):
        if not (level := [child for element in level for child in element]):
            return root
    raise BadLabel(f"the XML is nested more than {MAX_DEPTH} levels deep. Check that it is the right file.")


def _parse(element: Element, oriented: bool) -> Label:
    upright, turned = element.find("bndbox"), element.find("robndbox")
    if upright is not None and (turned is None or not oriented):
        attributes = element.find("attributes")
        rotation = None if attributes is None else attributes.findtext("attribute[name='rotation']/value")
        points = with_rotation(_numbers(upright, BOX), rotation)
    elif turned is None:
        raise BadLabel("the object has neither <bndbox> nor <robndbox>. Give it one.")
    elif turned.find("cx") is None:
        points = _numbers(turned, CORNERS)
    else:
        points = turned_corners(*_numbers(turned, TURNED_BOX))
    flags = Flag.DIFFICULT if is_set(element.findtext("difficult")) else 0
    return Label(element.findtext("name", "").strip(), points, flags)


def _numbers(parent: Element, tags: Sequence[str]) -> list[float]:
    texts = [parent.findtext(tag) for tag in tags]
    if None in texts:
        raise BadLabel(f"<{parent.tag}> has no <{tags[texts.index(None)]}>. It needs {', '.join(tags)}.")
    return numbers(texts)
