import pytest
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

import precaudit
from precaudit.errors import InputError
from precaudit.models.pytorch.load import load
from precaudit.numerics.formats import FP16
from tests.models.pytorch import zoo

hf = pytest.importorskip("transformers")

WORDS = ["<pad>", "</s>", *"abcdefghijklmnopqr"]
IDS = torch.tensor([[2, 3, 4, 5, 6], [7, 8, 9, 0, 0]])
BATCH = {"input_ids": IDS, "attention_mask": (IDS > 0).long()}
TOKENS = {"vocab_size": len(WORDS), "pad_token_id": 0, "eos_token_id": 1}


def llama(**settings):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = hf.LlamaConfig(
        num_hidden_layers=1, initializer_range=0.3, use_cache=False, **sizes, **TOKENS, **settings
    )
    return zoo.made(hf.LlamaForCausalLM, config)


def t5(kind):
    """Like flan-t5, it has a residual stream that outgrows FP16."""
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_heads": 2, "num_layers": 2}
    model = zoo.made(kind, hf.T5Config(decoder_start_token_id=0, **sizes, **TOKENS))
    feed_forward = model.encoder.block[0].layer[1].DenseReluDense
    feed_forward.wi.weight.data *= 300
    feed_forward.wo.weight.data *= 300
    return model


def saved(model, folder):
    model.save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({word: k for k, word in enumerate(WORDS)}, "<pad>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_decoder_that_upcasts_its_norms_keeps_nothing(attention):
    model = llama(attn_implementation=attention)
    result = precaudit.scan(model, [BATCH])
    assert result.keep_fp32 == []
    real = zoo.real_error(model, [BATCH], torch.float16)
    assert result.all_narrow.error == pytest.approx(real, rel=0.4)


def test_the_librarys_own_loading_is_measured_beside_half(tmp_path):
    model = t5(hf.T5EncoderModel)
    result = precaudit.scan(model, [BATCH])
    assert not result.all_narrow.passed
    real = zoo.real_error(model, [BATCH], torch.float16)
    assert result.all_narrow.error == pytest.approx(real, rel=0.1)
    assert zoo.error(precaudit.apply(model, result), model, [BATCH]) < 0.01

    loaded = hf.T5EncoderModel.from_pretrained(saved(model, tmp_path), dtype=torch.float16)
    library = result.alternatives["as transformers loads it"]
    assert library.error == pytest.approx(zoo.error(loaded, model, [BATCH]), rel=0.4)


def test_a_folder_is_scanned_from_text_and_its_plan_generates(tmp_path):
    model = t5(hf.T5ForConditionalGeneration)
    result = precaudit.scan(saved(model, tmp_path), ["a b c d e", "f g h"])
    assert [output.name for output in result.planned.worst.outputs] == ["logits"]
    assert any(layer.name.startswith("decoder.") for layer in result.layers)
    mixed = precaudit.apply(model, result)
    assert torch.equal(*(m.generate(**BATCH, max_new_tokens=4) for m in (mixed, model)))


def test_a_folder_saved_in_bf16_has_an_fp32_reference(tmp_path):
    folder = saved(llama().bfloat16(), tmp_path)
    assert precaudit.scan(folder, [BATCH], format="bf16").all_narrow.error > 1e-3


@torch.no_grad()
def test_each_prompt_is_continued_as_it_would_be_alone(tmp_path):
    model = llama()
    outputs = load(saved(model, tmp_path), FP16).run({k: v.numpy() for k, v in BATCH.items()})
    alone = model.generate(IDS[1:, :3], min_new_tokens=32, max_new_tokens=32, do_sample=False)
    close = {"rtol": 1e-3, "atol": 1e-3}
    torch.testing.assert_close(outputs["logits"].value, model(**BATCH).logits, **close)
    continuation = outputs["continuation_logits"].value[1]
    torch.testing.assert_close(continuation, model(alone).logits[0, 3:], **close)


def test_a_folder_without_weights_is_named(tmp_path):
    llama().config.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="Cannot load"):
        load(tmp_path, FP16)


def test_a_folder_whose_weights_do_not_load_gets_no_verdict(tmp_path):
    model = llama()
    model.config.save_pretrained(tmp_path)
    state = {f"net.{name}": value for name, value in model.state_dict().items()}
    save_file(state, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match="lacks most weights"):
        precaudit.scan(tmp_path, [BATCH])


def test_weights_that_save_pretrained_renamed_are_explained(tmp_path):
    save_file({"old.weight": torch.ones(1)}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="from_pretrained"):
        load(f"{__name__}:llama", FP16, weights=tmp_path)


def test_a_second_input_that_the_model_needs_is_named():
    def forward(self, input_ids=None, pixel_values=None):
        return input_ids * pixel_values.mean()

    with pytest.raises(InputError, match="and no pixel_values"):
        precaudit.scan(zoo.module(forward), [{"input_ids": IDS}])
