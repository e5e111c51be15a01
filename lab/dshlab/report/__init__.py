"""Figures, tables, HTML and Markdown, built from records alone."""
