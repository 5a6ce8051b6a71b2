"""The tiny model with what only some models have: a window or images."""

import hashlib
import json
import shutil
import sys
from pathlib import Path

from testbed.tiny_chats import CHAT_TEMPLATE
from testbed.tiny_model import tiny_model, trained_once

WINDOW = 96
LONG_CONTEXT = 32768


def variant(name: str) -> str:
    """The folder of one of those that `_MAKERS` lists."""
    target = Path(tiny_model().target)
    recipe = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]
    return str(trained_once(target.with_name(f"{name}-{recipe}"), __name__, name, str(target)))


def _window(target: Path, folder: Path) -> None:
    """As a Mistral. It sees no further back than it was trained to, so it drafts at any length."""
    shutil.copytree(target, folder)
    config = json.loads((folder / "config.json").read_text()) | {
        "architectures": ["MistralForCausalLM"],
        "model_type": "mistral",
        "sliding_window": WINDOW,
        "max_position_embeddings": LONG_CONTEXT,
    }
    (folder / "config.json").write_text(json.dumps(config))


def _images(target: Path, folder: Path) -> None:
    """As an Idefics3, behind an untrained encoder."""
    import torch
    import transformers as hf

    torch.manual_seed(0)
    words = hf.AutoTokenizer.from_pretrained(target)
    words.add_special_tokens({"additional_special_tokens": ["<global-img>"]})
    parts = "{% for part in message.content %}{{ part.text or '<image>' }}{% endfor %}"
    text = "{{ message.content or '' }}"
    either = f"{{% if message.content is string %}}{text}{{% else %}}{parts}{{% endif %}}"
    size = {"longest_edge": 32}
    pictures = hf.Idefics3ImageProcessorPil(
        size=size, max_image_size=size, do_image_splitting=False
    )
    template = CHAT_TEMPLATE.replace(text, either)
    processor = hf.Idefics3Processor(pictures, words, image_seq_len=16, chat_template=template)
    processor.save_pretrained(folder)
    language = hf.AutoModelForCausalLM.from_pretrained(target)
    language.resize_token_embeddings(len(words))
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    config = hf.Idefics3Config(
        text_config=language.config,
        vision_config=sizes | {"num_attention_heads": 1, "image_size": 32, "patch_size": 4},
        image_token_id=processor.image_token_id,
        pad_token_id=None,
        scale_factor=2,
    )
    model = hf.Idefics3ForConditionalGeneration(config)
    model.model.text_model.load_state_dict(language.model.state_dict())
    model.lm_head.load_state_dict(language.lm_head.state_dict())
    model.save_pretrained(folder)


_MAKERS = {"window": _window, "images": _images}

if __name__ == "__main__":
    _MAKERS[sys.argv[1]](*map(Path, sys.argv[2:]))
