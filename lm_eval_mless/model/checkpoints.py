"""Loads a checkpoint's embeddings and first blocks, and downloads only the shards that hold them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import torch
import transformers
from accelerate import init_empty_weights
from transformers import PreTrainedConfig
from transformers.utils import cached_file

from lm_eval_mless.model.architectures import UnsupportedModel, layout_of
from lm_eval_mless.model.decoder import Decoder

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_FINAL_NORMS = ("norm.", "ln_f.", "final_layer_norm.", "final_layernorm.")


def causal_loader(config: PreTrainedConfig) -> Any:
    """Return the transformers class that loads this model. Some multimodal families have none for text alone."""
    is_multimodal_only = (
        type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    )
    return transformers.AutoModelForImageTextToText if is_multimodal_only else transformers.AutoModelForCausalLM


@dataclass(frozen=True)
class Checkpoint:
    """Names a model on the Hub or in a folder, and loads parts of it."""

    name: str
    revision: str = "main"
    subfolder: str = ""
    trust_remote_code: bool = False

    def config(self) -> PreTrainedConfig:
        config = self.load(transformers.AutoConfig)
        if config.is_encoder_decoder:
            raise UnsupportedModel(f"{self.name} is an encoder-decoder model. Only causal models can be probed.")
        if getattr(config, "quantization_config", None):
            raise UnsupportedModel(f"{self.name} is quantised. Name its unquantised original with --pretrained.")
        return config

    def load(self, loader: Any, **options: Any) -> Any:
        return loader.from_pretrained(
            self.name,
            revision=self.revision,
            subfolder=self.subfolder,
            trust_remote_code=self.trust_remote_code,
            **options,
        )

    def first_blocks(self, count: int, dtype: torch.dtype, device: torch.device) -> Decoder:
        """Load a decoder that can run as far as block `count`. Of a tested dense family, nothing else has weights."""
        layout = layout_of(self.config())
        if layout is None or layout.activation is None or getattr(self.config().get_text_config(), "num_experts", None):
            # transformers rearranges these weights as it loads them.
            return Decoder(self.load(causal_loader(self.config()), dtype=dtype, use_kernels=False).to(device).eval())
        config = self.config().get_text_config()
        with init_empty_weights(include_buffers=False):
            model = transformers.AutoModel.from_config(config, dtype=dtype, trust_remote_code=self.trust_remote_code)
        later = tuple(f"{layout.blocks}.{index}." for index in range(count, config.num_hidden_layers))
        needed = [name for name in model.state_dict() if not name.startswith((*later, *_FINAL_NORMS))]
        weights = {name: tensor.to(device, dtype) for name, tensor in self._tensors(needed)}
        model.load_state_dict(weights, strict=False, assign=True)
        for module in model.modules():
            for name, buffer in module.named_buffers(recurse=False):
                setattr(module, name, buffer.to(device))
        return Decoder(model.eval())

    def _tensors(self, names: list[str]) -> Iterator[tuple[str, torch.Tensor]]:
        """Yield the named weights. The first is the embedding, whose stored name shows how the decoder is wrapped."""
        shards = self._shards()
        prefix = min((key.removesuffix(names[0]) for key in shards if key.endswith(names[0])), key=len, default="")
        if missing := [name for name in names if prefix + name not in shards]:
            raise UnsupportedModel(f"{self.name} has no weight named {prefix + missing[0]}.")
        for name in names:
            path = self._file(shards[prefix + name])
            if path.endswith(".bin"):
                yield name, torch.load(path, "cpu", weights_only=True, mmap=True)[prefix + name]
            else:
                with safetensors.safe_open(path, "pt") as shard:
                    yield name, shard.get_tensor(prefix + name)

    def _shards(self) -> dict[str, str]:
        """Return the name of the file that holds each weight."""
        for file in _WEIGHT_FILES:
            if index := self._file(f"{file}.index.json", required=False):
                return json.loads(Path(index).read_bytes())["weight_map"]
            if path := self._file(file, required=False):
                if file.endswith(".bin"):
                    return dict.fromkeys(torch.load(path, "cpu", weights_only=True, mmap=True), file)
                with safetensors.safe_open(path, "pt") as shard:
                    return dict.fromkeys(shard.keys(), file)
        raise UnsupportedModel(f"{self.name} has none of {', '.join(_WEIGHT_FILES)}, whole or in shards.")

    def _file(self, name: str, required: bool = True) -> str:
        options = {"revision": self.revision, "subfolder": self.subfolder}
        path = cached_file(self.name, name, **options, _raise_exceptions_for_missing_entries=False)
        if path is None and required:
            raise FileNotFoundError(f"{self.name} has no {name}.")
        return path or ""
