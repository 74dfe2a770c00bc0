"""Training crops, drawn on the fly from whole scenes, and their augmentation."""
