"""All that calls PDFium. It is imported when the first PDF is read."""
