"""Each worker's peak memory at ZeRO stage 3 beside stage 0, for a whole run: start, steps, saving and final scores.

    python -m benchmarks.memory [--workers 3] [--layers 21] [--stages 0,3]

The encoder is BERT-large's with random weights. Its 21 layers make 296 million parameters, for which stage 0 needs
about 18 GB on three workers.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import transformers

from benchmarks.scale import BERT_TINY
from benchmarks.watch import print_table, watch


def save_encoder(folder: Path, layers: int) -> int:
    """Gives the number of parameters."""
    sizes = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16, "num_hidden_layers": layers}
    model = transformers.BertModel(transformers.BertConfig(**sizes), add_pooling_layer=False)
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(BERT_TINY).save_pretrained(folder)
    return model.num_parameters()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--layers", type=int, default=21)
    parser.add_argument("--stages", default="0,3")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, peaks = Path(name), {}
        parameters = save_encoder(folder / "encoder", given.layers)
        pairs = [f"A dog runs in park {n}.,An animal is outside.,{('entailment', 'neutral')[n % 2]}" for n in range(60)]
        (folder / "pairs.csv").write_text("\n".join(["premise,hypothesis,label", *pairs]))
        run = ["train", "encoder=encoder", "data={train: pairs.csv, validation: 6}"]
        run += [f"train={{max_steps: 3, warmup_steps: 1, batch_size: {2 * given.workers}}}"]
        for stage in given.stages.split(","):
            scale = f"scale={{workers: {given.workers}, zero_stage: {stage}, precision: fp32, cpus_per_worker: 1}}"
            peaks[stage] = sorted(watch([*run, scale, "output_dir=run"], folder).worker_peaks.values())
            print(f"stage {stage}: {peaks[stage]}", flush=True)
            shutil.rmtree(folder / "run")
    least = min(next(iter(peaks.values())))
    rows = [
        [stage, ", ".join(f"{peak / 1000:.2f}" for peak in own), f"{max(own) / least:.0%}"]
        for stage, own in peaks.items()
    ]
    print(f"\n{parameters:,} parameters")
    print_table(["stage", "each worker's peak, GB", "the largest, of the first row's smallest"], rows)


if __name__ == "__main__":
    main()
