"""A two-layer Llama, trained on first use and cached.

Random weights accept almost no drafts, so they would leave speculation untested. The draft model
is an early checkpoint of the same run: it agrees with the target often, but not always. Both read
Python's documentation and some conversations.
"""

import hashlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from testbed.tiny_chats import CHAT_TEMPLATE, END, MARKS, ROLES, conversations

CACHE = Path(__file__).resolve().parents[2] / ".cache" / "tiny-model"
CONTEXT = 256
VOCABULARY = 512
DRAFT_STEPS, TARGET_STEPS = 250, 600


class TinyModel(NamedTuple):
    target: str
    draft: str


def tiny_model() -> TinyModel:
    """Return the two checkpoints' folders. Training runs in a child, so the caller stays clean."""
    recipe = Path(__file__).read_bytes() + repr((sys.version_info[:2], conversations())).encode()
    folder = trained_once(CACHE / hashlib.sha256(recipe).hexdigest()[:12], __name__)
    return TinyModel(str(folder / "target"), str(folder / "draft"))


def trained_once(folder: Path, module: str, *arguments: str) -> Path:
    """Unless `folder` exists, have `python -m module ARGUMENTS FOLDER` write it."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "lock"):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                trained = Path(scratch, "model")
                command = [sys.executable, "-m", module, *arguments, trained]
                # Training shares the cores with other workers, where spinning threads take minutes.
                passive = os.environ | {"OMP_WAIT_POLICY": "PASSIVE"}
                subprocess.run(command, cwd=Path(__file__).parents[1], env=passive, check=True)
                trained.rename(folder)
    return folder


def paragraphs() -> list[str]:
    from pydoc_data.topics import topics

    return [
        " ".join(paragraph.split())
        for _, topic in sorted(topics.items())
        for paragraph in topic.split("\n\n")
        if len(paragraph) > 80
    ]


def _train_tokenizer(texts: list[str]):
    from tokenizers import ByteLevelBPETokenizer, Tokenizer
    from transformers import PreTrainedTokenizerFast

    bpe = ByteLevelBPETokenizer()
    texts = [part for text in texts for part in re.split(r"<[\w/|]+>", text)]
    size, special = VOCABULARY - len(MARKS), [END, *ROLES]
    bpe.train_from_iterator(texts, vocab_size=size, special_tokens=special, show_progress=False)
    bpe.add_tokens(MARKS)
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(bpe.to_str()),
        eos_token=END,
        chat_template=CHAT_TEMPLATE,
    )


def _train(folder: Path) -> None:
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM
    from transformers.utils import logging

    logging.disable_progress_bar()
    tokenizer = _train_tokenizer(paragraphs() + 8 * conversations())
    corpus = torch.tensor(tokenizer(END.join(paragraphs())).input_ids)
    chats = [torch.tensor(ids) for ids in tokenizer(conversations()).input_ids]

    torch.manual_seed(0)
    model = LlamaForCausalLM(
        LlamaConfig(
            vocab_size=len(tokenizer),
            hidden_size=128,
            intermediate_size=256,
            num_hidden_layers=2,
            num_attention_heads=2,
            max_position_embeddings=CONTEXT,
            bos_token_id=None,
            eos_token_id=tokenizer.eos_token_id,
        )
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    windows = corpus.unfold(0, CONTEXT, 1)
    checkpoints = {DRAFT_STEPS: "draft", TARGET_STEPS: "target"}
    for step in range(1, TARGET_STEPS + 1):
        prose = windows[torch.randint(len(windows), (6,))]
        some = [chats[n] for n in torch.randint(len(chats), (4,))]
        talk = torch.nn.utils.rnn.pad_sequence(some, batch_first=True, padding_value=-100)
        for batch in (prose, talk):
            model(input_ids=batch.clamp(min=0), labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step in checkpoints:
            model.save_pretrained(folder / checkpoints[step])
            tokenizer.save_pretrained(folder / checkpoints[step])


if __name__ == "__main__":
    _train(Path(sys.argv[1]))
