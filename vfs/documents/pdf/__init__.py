"""Extracting the text of PDF files."""
