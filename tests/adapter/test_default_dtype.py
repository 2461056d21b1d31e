"""Without a dtype, a CPU runs the fastest one in which no result depends on the batch."""

import json

import pytest
import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

from lm_eval_mless.harness.adapter.model import MlessLM
from lm_eval_mless.model import dtypes
from lm_eval_mless.model.decoding import linear
from support import tiny
from support.marks import needs_kernels, slow_except
from support.running import evaluate

SUITED = [family for family in tiny.DENSE if family not in ("gemma2", "gpt2")]


def saved(folder, family="llama", dtype=torch.bfloat16):
    tiny.model(family).to(dtype).save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return str(folder)


@pytest.fixture
def native(monkeypatch):
    """Chooses as on a CPU with native bfloat16. On any other, the product kernel takes its float32 form."""
    monkeypatch.setattr(dtypes, "has_kernel_for_native_bfloat16", lambda: True)
    monkeypatch.setattr(linear, "cpu_has", lambda name: name != "amx_bf16")


@pytest.mark.usefixtures("native")
@pytest.mark.parametrize("family", slow_except([*tiny.FAMILIES, "opt"], "llama", "gemma2", "gpt2", "mixtral"))
def test_native_bfloat16_is_chosen_only_where_our_kernels_do_all_the_work(family, tmp_path):
    assert MlessLM(saved(tmp_path, family)).model.dtype == (torch.bfloat16 if family in SUITED else torch.float32)


@pytest.mark.usefixtures("native")
@pytest.mark.parametrize("stored", [torch.float32, torch.float16])
def test_no_checkpoint_is_rounded_for_speed(stored, tmp_path):
    assert MlessLM(saved(tmp_path, dtype=stored)).model.dtype == torch.float32


@pytest.mark.slow
@pytest.mark.usefixtures("native")
def test_a_model_with_an_adapter_runs_float32(tmp_path):
    import peft

    config = peft.LoraConfig(target_modules=["q_proj"], task_type="CAUSAL_LM")
    peft.get_peft_model(tiny.model(), config).save_pretrained(tmp_path / "lora")
    assert MlessLM(saved(tmp_path / "base"), peft=str(tmp_path / "lora")).model.dtype == torch.float32


@pytest.mark.usefixtures("native")
def test_a_delta_or_a_mixed_precision_starts_from_float32(tmp_path):
    for arguments in ({"delta": saved(tmp_path)}, {"mixed_precision_dtype": "float16"}):
        assert MlessLM(str(tmp_path), **arguments).model.dtype == torch.float32


@pytest.mark.slow
@pytest.mark.usefixtures("native")
def test_the_default_reuses_nothing_that_a_named_bfloat16_stored(tmp_path):
    arguments = {"pretrained": saved(tmp_path / "model"), "record_dir": tmp_path / "records"}
    for more in ({"dtype": "bfloat16"}, {}, {}):
        evaluate("hf-mless", arguments | more, limit=1, tokens=2)
    assert len([folder for folder in (tmp_path / "records").iterdir() if folder.is_dir()]) == 2


@pytest.mark.parametrize("instructions", [(), ("avx512_bf16", "amx_bf16")])
def test_a_cpu_without_the_instruction_or_with_amx_runs_float32(instructions, tmp_path, monkeypatch):
    monkeypatch.setattr(linear, "cpu_has", lambda name: name in instructions)
    assert MlessLM(saved(tmp_path)).model.dtype == torch.float32


@pytest.mark.slow
@needs_kernels
@pytest.mark.usefixtures("native")
@pytest.mark.parametrize(
    ("family", "options"), [*((family, {}) for family in SUITED), ("llama", {"no_repeat_ngram_size": 3})], ids=str
)
def test_answers_in_the_default_bfloat16_do_not_depend_on_the_batch(family, options, tmp_path):
    def answers(batch_size):
        results = evaluate("hf-mless", arguments, batch_size=batch_size, tokens=40, limit=4, gen_kwargs=options)
        return {task: [sample["resps"] for sample in samples] for task, samples in results["samples"].items()}

    arguments = {"pretrained": saved(tmp_path, family)}
    assert answers(1) == answers(16)


@pytest.mark.slow
@pytest.mark.usefixtures("native")
def test_log_likelihoods_in_the_default_bfloat16_are_those_of_hf_without_a_batch_and_summed_in_float32():
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"  # A tiny model's sums are too short to depend on the batch.
    pairs = [("What is the sum of the numbers? " * length, "It is seven.") for length in range(1, 12, 3)]
    requests = [Instance("loglikelihood", {}, pair, 0) for pair in pairs]
    expected = HFLM(model, device="cpu", batch_size=1, softmax_dtype="float32").loglikelihood(requests)
    assert MlessLM(model, batch_size=16).loglikelihood(requests) == expected
    assert MlessLM(model, batch_size=16, dtype="bfloat16").batch_size == 16


@pytest.mark.slow
@pytest.mark.parametrize(("bytes_a_weight", "dtype"), [(6, "float32"), (4, "bfloat16")])
def test_any_other_cpu_runs_float32_where_memory_allows(bytes_a_weight, dtype, tmp_path, monkeypatch, log):
    monkeypatch.setattr(linear, "cpu_has", lambda _: False)
    monkeypatch.setattr(dtypes, "free_bytes", lambda *_: bytes_a_weight * tiny.model().num_parameters())
    link = evaluate("hf-mless", {"pretrained": saved(tmp_path)}, output=tmp_path / "out")["config"]["mless"]
    assert (link["dtype"], link["device"]) == (dtype, "cpu")
    assert link["versions"]["torch"] == torch.__version__
    assert ("too little memory for float32" in log.text) == (dtype == "bfloat16")


@pytest.mark.slow
def test_a_model_with_code_of_its_own_is_weighed_too(tmp_path, monkeypatch):
    model = tiny.model().to(torch.bfloat16)
    model.save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    (tmp_path / "own.py").write_text(
        "from transformers import LlamaConfig, LlamaForCausalLM\n"
        "class Config(LlamaConfig): model_type = 'own'\n"
        "class Model(LlamaForCausalLM): config_class = Config\n"
    )
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    (tmp_path / "config.json").write_text(json.dumps(model.config.to_dict() | own))
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr(dtypes, "free_bytes", lambda *_: 4 * model.num_parameters())
    assert MlessLM(str(tmp_path), trust_remote_code=True).model.dtype == torch.bfloat16
