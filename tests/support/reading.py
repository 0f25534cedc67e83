"""Small files for the reader's tests, and what it makes of them."""

import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nli_dist.config.read_options import ReadOptions
from nli_dist.errors import InputError
from nli_dist.io.readers.pair_reader import PairReader
from nli_dist.io.readers.sources import resolve

HEAD = "premise,hypothesis,label\n"


def reader_in(folder):
    def make(content, name="a.csv", options=None, **arguments):
        path = folder / name
        if isinstance(content, pa.Table):
            pq.write_table(content, path := path.with_suffix(".parquet"))
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return PairReader(resolve(str(path)), ReadOptions.parse(options or {}), **arguments)

    return make


def labelled(*labels):
    return HEAD + "".join(f"p,h,{label}\n" for label in labels)


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def table(labels, class_names=None):
    features = {"info": {"features": {"label": {"names": class_names, "_type": "ClassLabel"}}}}
    columns = {"premise": ["p"] * len(labels), "hypothesis": ["h"] * len(labels), "label": labels}
    return pa.table(columns, metadata={"huggingface": json.dumps(features)} if class_names else None)


def column(reader, name="label"):
    return pa.concat_tables(reader)[name].to_pylist()


def refuses(reader, *parts):
    """Check that the reader's error has these parts in this order, and return it."""
    with pytest.raises(InputError, match=".*".join(map(re.escape, parts))) as caught:
        list(reader)
    return str(caught.value)
