"""The colour of each class, the same in QGIS and in every picture."""

# Okabe and Ito's set without its black, then others that show on dark ground. The first seven stay distinct under the
# common kinds of colour blindness; no longer list does, so pictures also vary the line.
CLASS_COLORS = (
    "#E69F00", "#56B4E9", "#009E73", "#F0E442", "#0072B2", "#D55E00", "#CC79A7",
    "#BBBBBB", "#EE3377", "#99DDBB", "#785EF0", "#999933",
)  # fmt: skip


def class_color(index: int) -> str:
    return CLASS_COLORS[index % len(CLASS_COLORS)]
