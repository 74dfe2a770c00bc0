"""Map layers and tables of objects: one module per file format, over one description of what a layer holds."""
