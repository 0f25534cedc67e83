"""Support for runs that began in formats 1 and 2, which must resume with the rows and results that they would have had.

`config/run_format.py` describes the formats. The rest of `run/` is written for the current one.
"""
