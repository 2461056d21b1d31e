"""Finds, in one pass over a text, the token that greedy decoding would choose at each place."""

import torch

from lm_eval_mless.model.decoding.sampling import penalised

_LOGITS_AT_ONCE = 2**25
"""So that memory grows with neither the text nor the vocabulary."""


@torch.inference_mode()
def greedy_choices(
    model: torch.nn.Module, tokens: list[int], start: int, repetition_penalty: float, device: torch.device
) -> list[int]:
    """Give the model's choice for each of `tokens[start:]`, having read all the tokens before it."""
    head, states = model.get_output_embeddings(), []  # type: ignore[operator]

    def keep_the_states(_: torch.nn.Module, inputs: tuple[torch.Tensor]) -> tuple[torch.Tensor]:
        states.append(inputs[0][0, start - 1 :])
        return (inputs[0][:, -1:],)

    def logits_of(some: torch.Tensor) -> torch.Tensor:
        """Swap the states into a pass over one token, since a model may cap or scale what its head gives."""
        with head.register_forward_pre_hook(lambda *_: (some[None],)):
            return model(torch.tensor([tokens[:1]], device=device), use_cache=False).logits[0].float()

    with head.register_forward_pre_hook(keep_the_states):
        vocabulary = model(torch.tensor([tokens[:-1]], device=device), use_cache=False).logits.shape[-1]
    choices, step = [], max(1, _LOGITS_AT_ONCE // vocabulary)
    for first in range(0, len(tokens) - start, step):
        logits = logits_of(states[0][first : first + step])
        if repetition_penalty != 1:
            read = torch.tensor(tokens, device=logits.device).expand(len(logits), -1)
            positions = torch.arange(len(logits), device=logits.device) + start + first - 1
            logits = penalised(logits, read, positions, repetition_penalty)
        choices += logits.argmax(-1).tolist()
    return choices
