import numpy as np
import pyarrow as pa
import pytest

import nli_dist
from nli_dist.data.synthetic import generate
from nli_dist.training.dynamics import Dynamics
from nli_dist.training.loop import read_rows_here
from tests.support.jobs import Crash, crashing, local_job, run_here
from tests.support.tiny import texts, write_rows

pytestmark = pytest.mark.usefixtures("process_group")


def test_each_row_gets_the_probability_of_its_own_label_once_an_epoch(recipe, tmp_path):
    """The weights stand still, so every pass gives what the saved model does."""
    rows = list({(row["premise"], row["hypothesis"]): row for row in generate(60, 0)}.values())
    still = ["train={lr: 1e-12, dropout: 0, epochs: 3, batch_size: 25}", "debias.calibrate=false"]
    job = local_job(
        recipe, [*still, f"output_dir={tmp_path}/run", f"data.train={write_rows(tmp_path / 'a.jsonl', rows)}"]
    )
    run_here(job)
    answers = nli_dist.load_model(tmp_path / "run").predict(*texts(rows))
    wanted = np.array([answer["probabilities"][row["label"]] for answer, row in zip(answers, rows, strict=True)])
    found = Dynamics.read(job.folder).of(pa.Table.from_pylist([*rows, rows[0] | {"premise": "Never seen."}]))
    np.testing.assert_allclose(found[:-1], 3 * wanted[:, None] ** [0, 1, 2], atol=1e-4)
    assert not found[-1].any() and not job.folder.dynamics_parts.exists()


def test_a_resume_counts_no_pass_twice(recipe, trained, tmp_path):
    job = local_job(recipe, [f"output_dir={tmp_path}"])
    with pytest.raises(Crash):
        run_here(job, crashing(read_rows_here, 11))
    run_here(job)
    assert job.folder.dynamics.read() == (trained() / "dynamics.parquet").read_bytes()
