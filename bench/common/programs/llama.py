"""Llama with random weights, as transformers runs it, with `numbagemm.torch.enable()` and without."""

import math
import random
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

import numbagemm.torch

from .. import harness
from .clock import Program

SERVED = {  # Llama 3.2 3B, with fewer layers
    "hidden_size": 3072,
    "intermediate_size": 8192,
    "num_hidden_layers": 12,
    "num_attention_heads": 24,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
TRAINED = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 4,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "vocab_size": 32000,
}
PROMPT, NEW_TOKENS = 64, 16
SHORTEST, LONGEST, REQUESTS = 16, 2048, 60
BATCH, FLOAT32_BATCH = (4, 512), (16, 512)
ALLOWED = 0.1  # each layer rounds to bfloat16 several times, and the layers after it amplify that
FLOAT32_ALLOWED = {"highest": 1e-3, "high": 0.02}


def generate(compiled: bool = False) -> Program:
    model = _model(SERVED, compiled, dynamic=True).eval()

    def run(prompt: Tensor) -> tuple[Tensor, ...]:
        options = {"max_new_tokens": NEW_TOKENS, "do_sample": False}
        return model.generate(prompt, **options, output_logits=True, return_dict_in_generate=True).logits

    def difference(ours: tuple[Tensor, ...], theirs: tuple[Tensor, ...]) -> float:
        """That of the logits while the texts agree: random weights make near ties, which rounding decides."""
        parted = (i for i in range(NEW_TOKENS) if ours[i].argmax() != theirs[i].argmax())
        steps = next(parted, NEW_TOKENS) + 1
        return harness.difference(torch.cat(ours[:steps]), torch.cat(theirs[:steps]))

    name, requests = f"Llama's `generate`, {NEW_TOKENS} tokens", (range(3), range(3, 23))
    program = _program(name, compiled, *requests, lambda _: _tokens(SERVED, 1, PROMPT), run)
    return program._replace(difference=difference)


def prefill(compiled: bool = False) -> Program:
    model = _model(SERVED, compiled, dynamic=True).eval()

    @torch.no_grad()
    def run(prompt: Tensor) -> Tensor:
        return model(prompt, logits_to_keep=1).logits

    draw, lengths = random.Random(0), []
    while len(lengths) < 2 * REQUESTS:
        if (length := round(math.exp(draw.uniform(math.log(SHORTEST), math.log(LONGEST))))) not in lengths:
            lengths.append(length)
    cold, warm = lengths[:REQUESTS], lengths[REQUESTS:]
    return _program("Llama's prefill", compiled, cold, warm, partial(_tokens, SERVED, 1), run)


def training(compiled: bool = False) -> Program:
    return _training("A training step", compiled, torch.bfloat16, BATCH, range(3, 43))


def training_in_float32(precision: str) -> Program:
    torch.set_float32_matmul_precision(precision)
    name = "A float32 training step" + ("" if precision == "highest" else ", TF32 allowed")
    program = _training(name, False, torch.float32, FLOAT32_BATCH, range(3, 13))
    return program._replace(allowed=FLOAT32_ALLOWED[precision])


def _training(name: str, compiled: bool, dtype: torch.dtype, batch: tuple[int, int], warm: range) -> Program:
    model = _model(TRAINED, compiled, dtype=dtype).train()
    # With a rate of 0 the optimizer does all its work, and the weights stay, so the two sides' gradients must agree.
    optimizer = torch.optim.AdamW(model.parameters(), 0.0, fused=True)

    def step(tokens: Tensor) -> Tensor:
        optimizer.zero_grad()
        model(tokens, labels=tokens, use_cache=False).loss.backward()
        optimizer.step()
        return model.model.layers[0].self_attn.v_proj.weight.grad  # it has passed through every layer both ways

    return _program(name, compiled, range(3), warm, lambda _: _tokens(TRAINED, *batch), step)


def _program(name: str, compiled: bool, cold: Sequence[int], warm: Sequence[int], given: Any, run: Any) -> Program:
    """Both sides run the same code on the same model, and so the same compiled graphs."""
    name += ", compiled" if compiled else ""
    return Program(name, cold, warm, given, run, run, ALLOWED, enable=numbagemm.torch.enable)


def _model(sizes: dict[str, int], compiled: bool, dynamic: bool = False, dtype: torch.dtype = torch.bfloat16) -> Any:
    from transformers import AutoModelForCausalLM, LlamaConfig  # imported late, as that takes seconds

    config = LlamaConfig(**sizes, eos_token_id=None)  # so that no text ends early
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(config, dtype=dtype)
    if compiled:
        model.forward = torch.compile(model.forward, dynamic=dynamic)
    return model


def _tokens(sizes: dict[str, int], *shape: int) -> Tensor:
    return torch.randint(sizes["vocab_size"], shape, device="cuda")
