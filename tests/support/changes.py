"""Ways to change a model's folder in place."""

import json

import safetensors.torch
import torch


def edit_json(file, **values):
    file.write_text(json.dumps(json.loads(file.read_text()) | values))


def change_weights(folder, rng, name="model.safetensors"):
    with safetensors.safe_open(folder / name, "pt") as file:
        metadata = file.metadata()
    weights, noise = (
        safetensors.torch.load((folder / name).read_bytes()),
        torch.Generator().manual_seed(rng.getrandbits(32)),
    )
    for tensor in weights.values():
        if tensor.is_floating_point():
            tensor += 0.3 * torch.randn(tensor.shape, generator=noise)
    safetensors.torch.save_file(weights, folder / name, metadata)


def swap_words(folder, rng):
    """Give the tokenizer's words each other's ids."""
    model = json.loads((folder / "tokenizer.json").read_text())["model"]
    words = [word for word in model["vocab"] if word.isalpha()]
    model["vocab"] |= zip(words, rng.sample([model["vocab"][word] for word in words], len(words)), strict=True)
    edit_json(folder / "tokenizer.json", model=model)
