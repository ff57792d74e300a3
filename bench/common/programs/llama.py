"""Llama with random weights in bfloat16, as transformers runs it, with its own linear layers and with ours."""

import copy
import math
import random
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from numbagemm.torch import linear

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
BATCH = (4, 512)
ALLOWED = 0.1  # each layer rounds to bfloat16 several times, and the layers after it amplify that


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def generate() -> Program:
    def run(model: Any, prompt: Tensor) -> tuple[Tensor, ...]:
        options = {"max_new_tokens": NEW_TOKENS, "do_sample": False}
        return model.generate(prompt, **options, output_logits=True, return_dict_in_generate=True).logits

    def difference(ours: tuple[Tensor, ...], theirs: tuple[Tensor, ...]) -> float:
        """That of the logits while the texts agree: random weights make near ties, which rounding decides."""
        parted = (i for i in range(NEW_TOKENS) if ours[i].argmax() != theirs[i].argmax())
        steps = next(parted, NEW_TOKENS) + 1
        return harness.difference(torch.cat(ours[:steps]), torch.cat(theirs[:steps]))

    ours, rival = (partial(run, model.eval()) for model in _models(SERVED))
    name = f"Llama's `generate`, {NEW_TOKENS} tokens"
    return Program(name, range(3), range(3, 13), lambda _: _tokens(SERVED, 1, PROMPT), ours, rival, ALLOWED, difference)


def prefill() -> Program:
    @torch.no_grad()
    def run(model: Any, prompt: Tensor) -> Tensor:
        return model(prompt, logits_to_keep=1).logits

    draw, lengths = random.Random(0), []
    while len(lengths) < 2 * REQUESTS:
        if (length := round(math.exp(draw.uniform(math.log(SHORTEST), math.log(LONGEST))))) not in lengths:
            lengths.append(length)
    ours, rival = (partial(run, model.eval()) for model in _models(SERVED))
    cold, warm = lengths[:REQUESTS], lengths[REQUESTS:]
    return Program("Llama's prefill", cold, warm, partial(_tokens, SERVED, 1), ours, rival, ALLOWED)


def training() -> Program:
    def step(model: Any, optimizer: torch.optim.Optimizer, batch: Tensor) -> Tensor:
        optimizer.zero_grad()
        model(batch, labels=batch, use_cache=False).loss.backward()
        optimizer.step()
        return model.model.layers[0].self_attn.v_proj.weight.grad  # it has passed through every layer both ways

    # With a rate of 0 the optimizer does all its work, and the two models stay equal, so their gradients must agree.
    ours, rival = (
        partial(step, x.train(), torch.optim.AdamW(x.parameters(), 0.0, fused=True)) for x in _models(TRAINED)
    )
    return Program("A training step", range(3), range(3, 23), lambda _: _tokens(TRAINED, *BATCH), ours, rival, ALLOWED)


def _models(sizes: dict[str, int]) -> tuple[Any, Any]:
    """Our model and the rival's, with equal weights."""
    from transformers import AutoModelForCausalLM, LlamaConfig  # imported late, as that takes seconds

    config = LlamaConfig(**sizes, eos_token_id=None)  # so that no text ends early
    with torch.device("cuda"):
        rival = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    ours = copy.deepcopy(rival)
    for layer in ours.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = Linear
    return ours, rival


def _tokens(sizes: dict[str, int], *shape: int) -> Tensor:
    return torch.randint(sizes["vocab_size"], shape, device="cuda")
