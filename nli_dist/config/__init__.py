"""The typed settings, and the code that reads them from a recipe (a YAML file) and from `key=value` overrides.

Each setting is documented by the docstring under its field. `docs/generate.py` builds the tables of
`docs/configuration.md` from those docstrings, so run it after you add or change a setting.
"""
