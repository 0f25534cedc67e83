"""Readers for the files and tables that users give: their formats, their columns and their labels."""
