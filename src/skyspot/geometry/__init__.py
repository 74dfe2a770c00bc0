"""Boxes, their overlap and their suppression, on plain arrays."""

from skyspot.geometry.detections import NO_CLASS, Detections, Flag, boxes_around
from skyspot.geometry.overlap import box_areas, box_iou, clip_boxes, intersections

__all__ = ["NO_CLASS", "Detections", "Flag", "box_areas", "box_iou", "boxes_around", "clip_boxes", "intersections"]
