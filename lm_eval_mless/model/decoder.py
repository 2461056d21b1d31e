"""Finds the text decoder inside a model, whatever wraps it, and lets other code stand in for its attention."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from lm_eval_mless.model.architectures import Layout, layout_of
from lm_eval_mless.model.attention import IMPLEMENTATION, Attend, AttentionCall, attend_as_stock
from lm_eval_mless.model.passes import BatchRow, ForwardPass, Hook, padded_pass

_USUAL_ACTIVATIONS = [
    f"{mlp}{name}" for mlp in ("mlp.", "feed_forward.", "") for name in ("act_fn", "activation_fn", "act")
]
_MISSING = object()


class Decoder:
    """Gives the same names to the parts of any causal model: its blocks, their attention and their activations."""

    def __init__(self, model: PreTrainedModel) -> None:
        adds_tokens = hasattr(model, "get_base_model") and model.active_peft_config.is_prompt_learning
        self.model = model.get_base_model() if hasattr(model, "get_base_model") else model
        self.config = self.model.config.get_text_config()
        self.layout = None if adds_tokens else layout_of(self.model.config)
        """None for an untested family, whose parts are searched for and which decodes as in stock `hf`."""
        inner = self.model.get_decoder()
        self.stack = inner.base_model if hasattr(inner, "base_model") else self.model.base_model
        self.blocks: Sequence[nn.Module] = _blocks_of(self.stack, self.layout)
        self.attention: dict[int, Any] = {}
        """By block index: the modules whose softmax attention can be replaced."""
        if not adds_tokens:
            found = (_attention_of(block, self.layout) for block in self.blocks)
            self.attention = {index: module for index, module in enumerate(found) if module is not None}

    @property
    def device(self) -> torch.device:
        """The device to which the token ids go."""
        return device_of(self.model.get_input_embeddings())

    @property
    def dtype(self) -> torch.dtype:
        return self.model.get_input_embeddings().weight.dtype

    @property
    def has_experts(self) -> bool:
        return any(name.endswith("experts") for name, _ in self.stack.named_modules())

    def activation(self, index: int) -> nn.Module | None:
        """Return the MLP's nonlinearity in the block with this index, if all tokens pass through one."""
        names = _USUAL_ACTIVATIONS
        if self.layout:
            if self.layout.activation is None:
                return None
            names = [self.layout.activation]
        for name in names:
            with contextlib.suppress(AttributeError):
                return self.blocks[index].get_submodule(name)
        return None

    def no_mask(self) -> torch.Tensor | None:
        """Return the `attention_mask` for `attending_with`. Given one in four dimensions, a model builds none."""
        return torch.zeros(1, 1, 1, 1, device=self.device, dtype=self.dtype) if self.layout else None

    @contextlib.contextmanager
    def attending_with(self, attends: Mapping[int, Attend]) -> Iterator[None]:
        """Have the blocks with these indices call these functions. Contexts nest."""
        with contextlib.ExitStack() as stack:
            configs: dict[int, PreTrainedConfig] = {}
            for index, attend in attends.items():
                module = self.attention[index]
                if id(module.config) not in configs:
                    configs[id(module.config)] = private = copy.copy(module.config)
                    private._attn_implementation_internal = IMPLEMENTATION
                stack.enter_context(replaced(module, "config", configs[id(module.config)]))
                stack.enter_context(replaced(module, "mless_attend", attend))
            yield

    @contextlib.contextmanager
    def hiding_marked_tokens(self, indices: Iterable[int]) -> Iterator[Hook]:
        """Hide each sequence's marked tokens from later ones in these blocks. Every stand-in for attention obeys."""
        hider = _Hider()
        with contextlib.ExitStack() as stack:
            attends = {}
            for index in indices:
                module = self.attention[index]
                attends[index] = functools.partial(hider.attend, module, module.config._attn_implementation == "eager")
                stack.enter_context(replaced(module, "mless_hider", hider))
            stack.enter_context(self.attending_with(attends))
            yield hider

    @contextlib.contextmanager
    def following(self, hook: Hook, row: BatchRow) -> Iterator[None]:
        """Tell `hook` of the passes of stock generation for one sequence: its prompt, then a token at a time."""
        fed = 0

        def announce(block: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            nonlocal fed
            states = args[0] if args else kwargs["hidden_states"]
            beams, width = states.shape[:2]
            if width != (1 if fed else row.prompt_length):
                raise RuntimeError(
                    "An intervention needs generation that reads the prompt once, then a token at a time."
                )
            hook.expect(padded_pass([row] * beams, width, states.device, start=fed))
            fed += width

        with self.blocks[0].register_forward_pre_hook(announce, with_kwargs=True):
            yield


class _Hider:
    marked: torch.Tensor
    positions: torch.Tensor

    def expect(self, coming: ForwardPass) -> None:
        self.marked, self.positions = coming.marked, coming.positions

    def attend(self, module: nn.Module, is_eager: bool, call: AttentionCall) -> torch.Tensor:
        return attend_as_stock(module, is_eager, call, first_position=int(self.positions[0]))


def device_of(module: nn.Module) -> torch.device:
    """Return the device on which the module computes. Offloaded weights lie elsewhere until it runs."""
    first = next(part for part in module.modules() if next(part.parameters(recurse=False), None) is not None)
    weight = next(first.parameters())
    runs_on = getattr(getattr(first, "_hf_hook", None), "execution_device", None)
    # An empty tensor tells the device's full name, with its index.
    return torch.empty(0, device=runs_on).device if weight.is_meta and runs_on is not None else weight.device


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an instance's attribute for a while."""
    before = vars(owner).get(name, _MISSING)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if before is _MISSING:
            delattr(owner, name)
        else:
            setattr(owner, name, before)


def _blocks_of(stack: nn.Module, layout: Layout | None) -> Any:
    if layout:
        return getattr(stack, layout.blocks)
    lists = [module for module in stack.modules() if isinstance(module, nn.ModuleList)]
    return max(lists, key=lambda blocks: sum(weight.numel() for weight in blocks.parameters()), default=[])


def _attention_of(block: nn.Module, layout: Layout | None) -> nn.Module | None:
    if layout:
        return block.get_submodule(layout.attention)
    for module in block.modules():
        code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
        if code and "ALL_ATTENTION_FUNCTIONS" in code.co_names and hasattr(module, "config"):
            return module
    return None
