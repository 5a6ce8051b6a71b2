"""Untrained models of other architectures, with the tiny model's tokenizer."""

from pathlib import Path

SIZES = {
    "vocab_size": 512,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "max_position_embeddings": 256,
    "initializer_range": 0.2,
    "bos_token_id": None,
    "eos_token_id": 0,
}


def random_model(folder: Path, tokenizer: str, model_type: str, **settings) -> str:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, **SIZES | settings)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder / model_type)
    AutoTokenizer.from_pretrained(tokenizer).save_pretrained(folder / model_type)
    return str(folder / model_type)


def random_image_model(folder: Path, tokenizer: str) -> str:
    """A Gemma 3 without weights, whose image takes 256 tokens that attend to each other."""
    import transformers as hf

    marks = {"boi_token": "<boi>", "eoi_token": "<eoi>", "image_token": "<image>"}
    words = hf.AutoTokenizer.from_pretrained(tokenizer, extra_special_tokens=marks)
    words.add_tokens(["\n" * count for count in range(1, 5)])  # vLLM looks these up
    vision = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    config = hf.Gemma3Config(
        architectures=["Gemma3ForConditionalGeneration"],
        text_config=SIZES | {"vocab_size": len(words), "max_position_embeddings": 512},
        vision_config=vision | {"num_attention_heads": 1, "image_size": 32, "patch_size": 2},
        **{f"{name}_index": words.convert_tokens_to_ids(mark) for name, mark in marks.items()},
    )
    config.save_pretrained(folder)
    images = hf.Gemma3ImageProcessorPil(size={"height": 32, "width": 32})
    hf.Gemma3Processor(images, words).save_pretrained(folder)
    return str(folder)
