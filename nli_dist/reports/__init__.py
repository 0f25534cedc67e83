"""This package turns scores into sentences, tables, plots and HTML pages."""
