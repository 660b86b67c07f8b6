"""The fault run: mixed jobs under kills, freezes, cut links and database crashes. See docs/faults.md."""
