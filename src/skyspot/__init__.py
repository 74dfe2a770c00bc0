"""Find small objects in satellite and drone imagery."""
