"""Labelled data sets and detections, as files: one module for each format."""
