"""A QGIS style (QML) that draws each class in its own colour, unfilled so that the imagery shows through."""

import re
from xml.etree.ElementTree import Element, SubElement, tostring

from skyspot.formats.layers.colors import class_color
from skyspot.formats.layers.layer import Contents

OTHER_COLOR = "#FFFFFF"
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")


def by_class(contents: Contents) -> str:
    root, renderer = _document(type="categorizedSymbol", attr="class")
    categories, symbols = SubElement(renderer, "categories"), SubElement(renderer, "symbols")
    entries = [(name, name, class_color(index)) for index, name in enumerate(contents.classes)]
    # To QGIS the blank value means "all others". Without it, a feature drawn by hand would vanish.
    for number, (value, label, color) in enumerate([*entries, ("", "other", OTHER_COLOR)]):
        SubElement(categories, "category", value=value, label=label, symbol=str(number), render="true")
        symbols.append(_symbol(str(number), color, contents.points))
    return _text(root)


def outline_only() -> str:
    """For footprints, whose default solid fill would hide everything beneath."""
    root, renderer = _document(type="singleSymbol")
    SubElement(renderer, "symbols").append(_symbol("0", "#808080", points=False))
    return _text(root)


def _document(**renderer: str) -> tuple[Element, Element]:
    root = Element("qgis", version="3.28.0", styleCategories="Symbology")
    return root, SubElement(root, "renderer-v2", renderer)


def _symbol(name: str, color: str, points: bool) -> Element:
    rgba = ",".join(map(str, bytes.fromhex(color[1:] + "ff")))
    if points:
        kind, painter = "marker", "SimpleMarker"
        options = {"name": "circle", "color": rgba, "outline_color": "0,0,0,255", "size": "2", "size_unit": "MM"}
    else:
        kind, painter = "fill", "SimpleFill"
        options = {"style": "no", "color": rgba, "outline_color": rgba, "outline_width": "0.5"}
    symbol = Element("symbol", name=name, type=kind, alpha="1")
    table = SubElement(SubElement(symbol, "layer", {"class": painter, "enabled": "1"}), "Option", type="Map")
    for key, value in options.items():
        SubElement(table, "Option", name=key, value=value, type="QString")
    return symbol


def _text(root: Element) -> str:
    return NOT_IN_XML.sub("", tostring(root, encoding="unicode"))
