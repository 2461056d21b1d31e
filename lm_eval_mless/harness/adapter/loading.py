"""Loads a model as lm-eval's `hf` does, with the arguments that `hf-mless` adds. docs/backends.md explains each."""

import contextlib
import copy
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated, Any

import msgspec
import torch
from lm_eval.models.huggingface import HFLM
from transformers import PreTrainedModel

from lm_eval_mless.common.log import logger
from lm_eval_mless.experiment import interventions
from lm_eval_mless.experiment.interventions import chosen_intervention
from lm_eval_mless.experiment.model import convert_arguments
from lm_eval_mless.harness.backends import internals
from lm_eval_mless.model import devices, dtypes
from lm_eval_mless.model.architectures import UnsupportedModel
from lm_eval_mless.model.checkpoints import causal_loader
from lm_eval_mless.model.decoder import Decoder
from lm_eval_mless.model.decoding.paths import PathChoice
from lm_eval_mless.model.decoding.scheduler import Limits
from lm_eval_mless.model.interventions import applied
from lm_eval_mless.model.passes import Hook
from lm_eval_mless.model.probe.coverage import plan_coverage
from lm_eval_mless.model.tokens import Encoder
from lm_eval_mless.results.format import RECORDS_FOLDER


class Arguments(msgspec.Struct, frozen=True):
    """Holds our own arguments, apart from those of the interventions."""

    record_dir: Any = None
    record_layers: Any = 1
    resume: bool = True
    draft_tokens: Annotated[int, msgspec.Meta(ge=0, le=64)] = Limits.draft_tokens
    decoding: PathChoice = "auto"
    compile_blocks: bool | None = None

    def records_root(self, results_folder: Path | None) -> Path | None:
        """Return the folder that holds the records, or None if nothing is to be kept."""
        if self.record_dir is not None:
            return Path(str(self.record_dir)).expanduser()
        return results_folder / RECORDS_FOLDER if results_folder else None


_OURS = [*Arguments.__struct_fields__, *interventions.ARGUMENTS]
# `hf` would hand a misspelt argument on to transformers, so whatever begins like one of ours is refused.
_OUR_PREFIXES = ("record_", *(re.sub("_.*", "_", name) for name in interventions.INTERVENTIONS))
_MAY_CHANGE_THE_LAYERS = (
    *("peft", "delta", "mixed_precision_dtype", "parallelize", "device_map"),
    *("quantization_config", "load_in_4bit", "load_in_8bit"),
)


def arguments_for_hf(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that are not ours, and refuse those that `hf-mless` cannot honour."""
    theirs = {name: value for name, value in given.items() if name not in _OURS}
    if misspelt := [name for name in theirs if name.startswith(_OUR_PREFIXES)]:
        raise ValueError(f"Unknown model argument `{misspelt[0]}`. hf-mless adds: {', '.join(_OURS)}.")
    if str(theirs.get("batch_size", 1)).startswith(("0", "-")):
        raise ValueError("`batch_size` must be 1 or more, or auto.")
    if theirs.get("tp_plan") is not None:
        raise UnsupportedModel(
            "With `tp_plan` no process sees every head. Use parallelize=True, or --model hf and mless-probe."
        )
    return theirs


class LoadedLM(HFLM):
    """Holds a loaded causal model with its settings. It still answers requests as `hf` does."""

    def __init__(self, pretrained: str | PreTrainedModel, **given: Any) -> None:
        name = pretrained if isinstance(pretrained, str) else pretrained.name_or_path
        self.intervention = chosen_intervention(name, given)
        self.arguments = convert_arguments(given, Arguments)
        self.max_sequences: int | None = given.get("max_batch_size")
        self._is_loaded_plainly = not any(given.get(name) for name in _MAY_CHANGE_THE_LAYERS)
        self.chose_16_bits = False
        """Whether the model is in 16 bits on a CPU by our choice. Its results must then not depend on the batch."""
        device = devices.usable_device(given.get("device"))
        super().__init__(pretrained, **{"dtype": None} | arguments_for_hf(given) | {"device": device})
        # Without a `batch_size`, generation sizes its batches itself, and log-likelihoods keep `hf`'s default.
        self.fixed_batch_size = self.batch_size if "batch_size" in given and self.batch_size != "auto" else None
        if self.chose_16_bits:  # Otherwise a log-likelihood would move with the batch, and in steps of up to 1%.
            self.batch_size_per_gpu = 1
            self.softmax_dtype: torch.dtype = self.softmax_dtype or torch.float32
        internals.use_global_rank(self)
        self._refuse_unless_causal()

        self.decoder = Decoder(self.model)
        self.encoder = Encoder(self.tokenizer, self.add_bos_token)
        self.coverage = plan_coverage(self.decoder, self.encoder, self.arguments.record_layers)
        for limit in self.coverage.limits:
            logger.warning(limit)
        if self.intervention and not self.coverage.layers:
            raise UnsupportedModel(f"`{self.intervention.name}` needs a model that can be recorded.")
        with self.intervened():
            pass  # An intervention that does not fit the model fails now, and not after the recording.

    def intervened(self) -> AbstractContextManager[Hook | None]:
        """Apply the run's intervention, if it has one, for the length of a `with` block."""
        return applied(self.intervention, self.decoder)

    def shareable(self, marked: range, prompt_length: int) -> int:
        """Return how many of a prompt's first tokens are computed alike in every prompt that begins with them."""
        return self.intervention.untouched_prefix(marked, prompt_length) if self.intervention else prompt_length

    def _create_model(self, dtype: Any = None, **arguments: Any) -> None:
        self._refuse_unless_causal()  # Before the weights are downloaded.
        self.AUTO_MODEL_CLASS = causal_loader(self.config)
        if not arguments.get("autogptq") and not arguments.get("gptqmodel"):
            arguments.setdefault("use_kernels", False)  # On CUDA, transformers would fetch them from the Hub.
        if getattr(self.config.get_text_config(), "attn_logit_softcapping", None):
            arguments.setdefault("attn_implementation", "eager")  # Before transformers 5.22, the default drops the cap.
        if not dtype and self.device.type == "cpu" and (empty := self._empty_model(arguments)):
            dtype = dtypes.dtype_to_generate_on_a_cpu(empty, self._is_loaded_plainly)
            self.chose_16_bits = dtype != "float32"
        super()._create_model(dtype=dtype or dtypes.default_dtype(self.device, self.config), **arguments)

    def _empty_model(self, arguments: Mapping[str, Any]) -> PreTrainedModel | None:
        """Build the model without weights. If that fails, this gives None, and loading the model names the cause."""
        with contextlib.suppress(Exception), torch.device("meta"):
            runs_own_code = bool(arguments.get("trust_remote_code"))
            return self.AUTO_MODEL_CLASS.from_config(copy.deepcopy(self.config), trust_remote_code=runs_own_code)
        return None

    def _refuse_unless_causal(self) -> None:
        if self.backend != "causal":
            raise UnsupportedModel("hf-mless runs causal models. For an encoder-decoder model, use --model hf.")
