"""MAGI-1's decoder, which diffusers lacks, with four of its blocks. As a program, it makes a random checkpoint."""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional

from benchmark.case import Keys
from benchmark.peers import Work

WIDTH, HEADS, DEPTH, LATENT = 1024, 16, 4, 16
PATCH, TRAINED_GRID = (4, 8, 8), (4, 32, 32)
PER_PIXEL = WIDTH // (PATCH[0] * PATCH[1] * PATCH[2])
WEIGHTS_FILE = "diffusion_pytorch_model.safetensors"


def decode(z: torch.Tensor, weights: dict[str, torch.Tensor]) -> torch.Tensor:
    def layer(name: str) -> tuple[torch.Tensor, torch.Tensor]:
        return weights[f"decoder.{name}.weight"], weights[f"decoder.{name}.bias"]

    def normed(x: torch.Tensor, name: str) -> torch.Tensor:
        return functional.layer_norm(x, [WIDTH], *layer(name))

    batch, _, *grid = z.shape
    table = weights["decoder.pos_embed"]
    places = functional.interpolate(table[:, 1:].mT.unflatten(2, TRAINED_GRID), grid, mode="trilinear")
    tokens = functional.linear(z.flatten(2).mT, *layer("proj_in")) + places.flatten(2).mT
    x = torch.cat([(weights["decoder.cls_token"] + table[:, :1]).expand(batch, -1, -1), tokens], dim=1)
    for block in (f"blocks.{i}" for i in range(DEPTH)):
        heads = functional.linear(x, *layer(f"{block}.attn.qkv")).unflatten(2, (3, HEADS, -1))
        spread, mean = torch.std_mean(heads, dim=-1, correction=0, keepdim=True)
        attended = functional.scaled_dot_product_attention(*((heads - mean) / (spread + 1e-5)).permute(2, 0, 3, 1, 4))
        x = x + functional.linear(attended.transpose(1, 2).flatten(2), *layer(f"{block}.attn.proj"))
        hidden = functional.gelu(functional.linear(normed(x, f"{block}.norm2"), *layer(f"{block}.mlp.fc1")))
        x = x + functional.linear(hidden, *layer(f"{block}.mlp.fc2"))
    patches = normed(x[:, 1:], "norm").reshape(batch, *grid, *PATCH, PER_PIXEL).permute(0, 7, 1, 4, 2, 5, 3, 6)
    pixels = patches.flatten(6).flatten(4, 5).flatten(2, 3)
    return functional.conv3d(pixels, *layer("last_layer"), padding=1)


def plain(step: Keys) -> Work:
    z, run = step["z"], step["compile"](decode)
    weights = {name: value.to(z) for name, value in load_file(Path(step["checkpoint"]) / WEIGHTS_FILE).items()}
    return lambda: {"video": run(z, weights)}


def save_random(folder: Path) -> None:
    shapes: dict[str, tuple[int, ...]] = {
        "proj_in": (WIDTH, LATENT),
        "norm": (WIDTH,),
        "last_layer": (3, PER_PIXEL, 3, 3, 3),
    }
    in_block = {
        "attn.qkv": (3 * WIDTH, WIDTH),
        "attn.proj": (WIDTH, WIDTH),
        "norm2": (WIDTH,),
        "mlp.fc1": (4 * WIDTH, WIDTH),
        "mlp.fc2": (WIDTH, 4 * WIDTH),
    }
    shapes |= {f"blocks.{i}.{name}": shape for i in range(DEPTH) for name, shape in in_block.items()}
    places = 1 + TRAINED_GRID[0] * TRAINED_GRID[1] * TRAINED_GRID[2]
    weights = {"cls_token": torch.randn(1, 1, WIDTH), "pos_embed": torch.randn(1, places, WIDTH)}
    for name, shape in shapes.items():
        weights[f"{name}.weight"] = torch.randn(shape) / torch.Size(shape[1:]).numel() ** 0.5
        weights[f"{name}.bias"] = torch.randn(shape[0]) / 10
    sizes = {"embed_dim": WIDTH, "num_heads": HEADS, "depth": DEPTH, "z_chans": LATENT}
    flags = dict.fromkeys(["conv_last_layer", "ln_in_attn", "qkv_bias"], True)
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"_class_name": "ViTVAE", "ddconfig": sizes | flags}))
    save_file({f"decoder.{name}": value.bfloat16() for name, value in weights.items()}, folder / WEIGHTS_FILE)


if __name__ == "__main__":
    torch.manual_seed(0)
    save_random(Path(sys.argv[1]))
