"""An EAGLE head and an MTP layer for the tiny model, trained on first use and cached.

Both are one decoder layer that reads the target's hidden state and the next token, and learns the
target's distribution one position later.
"""

import hashlib
import json
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from testbed.tiny_model import CONTEXT, END, paragraphs, tiny_model, trained_once

STEPS = 200


class TinyHeads(NamedTuple):
    eagle: str  # a draft model for the tiny target
    with_mtp: str  # the tiny target again, as MiMo: a dense model that has an MTP layer


def tiny_heads() -> TinyHeads:
    target = Path(tiny_model().target)
    recipe = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]
    folder = trained_once(target.with_name(f"heads-{recipe}"), __name__, str(target))
    return TinyHeads(str(folder / "eagle"), str(folder / "with-mtp"))


def _train(target_folder: Path, folder: Path) -> None:
    import torch
    from torch import nn
    from transformers import AutoTokenizer, LlamaForCausalLM
    from transformers.models.llama.modeling_llama import LlamaDecoderLayer, LlamaRMSNorm

    torch.manual_seed(0)
    target = LlamaForCausalLM.from_pretrained(target_folder).requires_grad_(False)
    config, width = target.config, target.config.hidden_size
    corpus = AutoTokenizer.from_pretrained(target_folder)(END.join(paragraphs())).input_ids
    windows = torch.tensor(corpus).unfold(0, CONTEXT, 1)

    eagle, mtp = LlamaDecoderLayer(config, 0), LlamaDecoderLayer(config, 0)
    eagle.input_layernorm = nn.Identity()
    eagle_input = nn.Linear(2 * width, width, bias=False)
    mtp.input_proj = nn.Linear(2 * width, width, bias=False)
    for name in ("token_layernorm", "hidden_layernorm", "final_layernorm"):
        setattr(mtp, name, LlamaRMSNorm(width, config.rms_norm_eps))
    # EAGLE reads the hidden state after the final norm, and MiMo the one before it.
    seen = {}
    target.model.norm.register_forward_hook(lambda _, i, o: seen.update(before=i[0], after=o))

    optimizer = torch.optim.AdamW(nn.ModuleList([eagle, eagle_input, mtp]).parameters(), lr=3e-3)
    for _ in range(STEPS):
        batch = windows[torch.randint(len(windows), (4,))]
        wanted = target(batch).logits[:, 1:].softmax(-1).flatten(0, 1)
        tokens = target.model.embed_tokens(batch[:, 1:])
        rotation = target.model.rotary_emb(tokens, torch.arange(CONTEXT - 1)[None])
        by_eagle = eagle_input(torch.cat([tokens, seen["after"][:, :-1]], -1))
        by_eagle = eagle(by_eagle, position_embeddings=rotation)
        by_mtp = [mtp.hidden_layernorm(seen["before"][:, :-1]), mtp.token_layernorm(tokens)]
        by_mtp = mtp(mtp.input_proj(torch.cat(by_mtp, -1)), position_embeddings=rotation)
        loss = nn.functional.smooth_l1_loss(by_eagle, seen["after"][:, 1:])
        for hidden in (by_eagle, mtp.final_layernorm(by_mtp)):
            loss += nn.functional.cross_entropy(target.lm_head(hidden).flatten(0, 1), wanted)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    weights = eagle.state_dict(prefix="layers.0.") | eagle_input.state_dict(prefix="fc.")
    _save(target_folder, folder / "eagle", weights, num_hidden_layers=1)
    weights = target.state_dict() | mtp.state_dict(prefix="model.mtp_layers.0.")
    for name in [
        n for n in weights if n.endswith(("q_proj.weight", "k_proj.weight", "v_proj.weight"))
    ]:
        weights[name.replace("weight", "bias")] = torch.zeros(width)
    as_mimo = {"architectures": ["MiMoForCausalLM"], "model_type": "qwen2"}
    _save(target_folder, folder / "with-mtp", weights, **as_mimo, num_nextn_predict_layers=1)


def _save(target_folder: Path, folder: Path, weights: dict, **settings: object) -> None:
    from safetensors.torch import save_file

    shutil.copytree(target_folder, folder)
    save_file(weights, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | settings))


if __name__ == "__main__":
    _train(Path(sys.argv[1]), Path(sys.argv[2]))
