"""What several commands take: a MODEL, sets of DATA, the columns to `--keep`, and an `--out` folder."""
