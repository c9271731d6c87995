"""Trains a small llama-style decoder on a text, and exports it as the example programs.

Needs `pip install executorch==1.6.0 tokenizers`. Training takes about five minutes on one core.
"""

from __future__ import annotations

import argparse
import copy
import json
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from torch import Tensor, nn
from torch.nn import functional

VOCAB_SIZE, MODEL_DIM, HIDDEN_DIM, LAYER_COUNT, HEAD_COUNT, KV_HEAD_COUNT, CONTEXT_LENGTH = 1024, 96, 192, 4, 4, 2, 128
HEAD_DIM = MODEL_DIM // HEAD_COUNT
NORM_EPSILON, ROTARY_BASE = 1e-5, 10_000.0
END_OF_TEXT, END_OF_TEXT_ID = "<|endoftext|>", 0
# For the paged KV cache: the tokens per page, the total page count, and the pages that prefill writes per sequence.
PAGE_SIZE, PAGE_COUNT, PROMPT_PAGE_COUNT = 16, 34, 2
TRAINING_BATCH_SIZE, TRAINING_STEP_COUNT = 16, 1700

# Maps a layer index, queries, keys and values of shape [batch, tokens, heads, HEAD_DIM] to the attention output.
AttentionFunction = Callable[[int, Tensor, Tensor, Tensor], Tensor]


def make_linear(input_dim: int, output_dim: int) -> nn.Linear:
    layer = nn.Linear(input_dim, output_dim, bias=False)
    nn.init.normal_(layer.weight, std=0.04)
    return layer


class Layer(nn.Module):
    """The parameter names are those that ExecuTorch's llama exporter expects."""

    def __init__(self) -> None:
        super().__init__()
        self.attention_norm = nn.RMSNorm(MODEL_DIM, NORM_EPSILON)
        self.attention = nn.ModuleDict(
            {
                "wq": make_linear(MODEL_DIM, MODEL_DIM),
                "wk": make_linear(MODEL_DIM, KV_HEAD_COUNT * HEAD_DIM),
                "wv": make_linear(MODEL_DIM, KV_HEAD_COUNT * HEAD_DIM),
                "wo": make_linear(MODEL_DIM, MODEL_DIM),
            }
        )
        self.ffn_norm = nn.RMSNorm(MODEL_DIM, NORM_EPSILON)
        self.feed_forward = nn.ModuleDict(
            {
                "w1": make_linear(MODEL_DIM, HIDDEN_DIM),
                "w2": make_linear(HIDDEN_DIM, MODEL_DIM),
                "w3": make_linear(MODEL_DIM, HIDDEN_DIM),
            }
        )

    def forward(self, x: Tensor, layer_index: int, cos: Tensor, sin: Tensor, attend: AttentionFunction) -> Tensor:
        def apply_rotary_embedding(heads: Tensor) -> Tensor:
            even, odd = heads.unflatten(-1, (-1, 2)).unbind(-1)
            return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2)

        normalized = self.attention_norm(x)
        q, k, v = (self.attention[name](normalized).unflatten(-1, (-1, HEAD_DIM)) for name in ("wq", "wk", "wv"))
        attention_output = attend(layer_index, apply_rotary_embedding(q), apply_rotary_embedding(k), v)
        x = x + self.attention["wo"](attention_output.flatten(2))
        normalized = self.ffn_norm(x)
        gate, up = self.feed_forward["w1"](normalized), self.feed_forward["w3"](normalized)
        return x + self.feed_forward["w2"](functional.silu(gate) * up)


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.output = make_linear(MODEL_DIM, VOCAB_SIZE)
        self.tok_embeddings = nn.Embedding(VOCAB_SIZE, MODEL_DIM)
        self.tok_embeddings.weight = self.output.weight
        self.layers = nn.ModuleList(Layer() for _ in range(LAYER_COUNT))
        self.norm = nn.RMSNorm(MODEL_DIM, NORM_EPSILON)
        angles = torch.arange(CONTEXT_LENGTH)[:, None] * ROTARY_BASE ** (-torch.arange(0, HEAD_DIM, 2) / HEAD_DIM)
        self.register_buffer("cos", angles.cos(), persistent=False)
        self.register_buffer("sin", angles.sin(), persistent=False)

    def forward(self, tokens: Tensor, positions: Tensor, attend: AttentionFunction) -> Tensor:
        cos, sin = (functional.embedding(positions, self.get_buffer(name)).unsqueeze(-2) for name in ("cos", "sin"))
        x = self.tok_embeddings(tokens)
        for index, layer in enumerate(self.layers):
            x = layer(x, index, cos, sin, attend)
        return self.output(self.norm(x))


def compute_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    """The attention is causal if `mask` is None."""
    q, k, v = (heads.transpose(1, 2) for heads in (q, k, v))
    output = functional.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None, enable_gqa=True)
    return output.transpose(1, 2)


def extract_prose_paragraphs(text: str) -> list[str]:
    """Omits headings, tables and geometric proofs, which would teach a small model to emit point names such as "AB"."""

    def is_prose(paragraph: str) -> bool:
        symbol_count = len(re.findall(r"\b[A-Z]{2,}\b|\b[B-HJ-Z]\b|[\d|\[\]]", paragraph))
        return len(paragraph) > 120 and symbol_count < 0.04 * len(paragraph.split())

    paragraphs = (" ".join(block.replace("_", "").split()) for block in re.split(r"\n\s*\n", text))
    return list(filter(is_prose, paragraphs))


def train_tokenizer(paragraphs: list[str]) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.train_from_iterator(
        paragraphs,
        trainers.BpeTrainer(
            vocab_size=VOCAB_SIZE,
            special_tokens=[END_OF_TEXT],
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        ),
    )
    return tokenizer


def train_model(model: Decoder, tokens: Tensor) -> None:
    windows = tokens.unfold(0, CONTEXT_LENGTH + 1, 1)
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 8e-3, total_steps=TRAINING_STEP_COUNT, pct_start=0.06, cycle_momentum=False
    )
    for step in range(TRAINING_STEP_COUNT):
        batch = windows[torch.randint(len(windows), (TRAINING_BATCH_SIZE,))]
        logits = model(batch[:, :-1], torch.arange(CONTEXT_LENGTH), lambda _, q, k, v: compute_attention(q, k, v))
        loss = functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.2f}", flush=True)


def export_llama_program(checkpoint: Path, path: Path, *, xnnpack: bool) -> None:
    """Uses the stock llama exporter and its default memory plan."""
    from executorch.examples.models.llama.export_llama_lib import export_llama
    from executorch.extension.llm.export.config.llm_config import LlmConfig

    config = LlmConfig()
    config.base.checkpoint = str(checkpoint)
    config.base.metadata = json.dumps({"get_bos_id": END_OF_TEXT_ID, "get_eos_ids": [END_OF_TEXT_ID]})
    config.model.use_kv_cache = True
    config.export.max_seq_length = config.export.max_context_length = CONTEXT_LENGTH
    config.export.output_name = str(path)
    if xnnpack:
        config.model.use_sdpa_with_kv_cache = config.backend.xnnpack.enabled = True
        config.backend.xnnpack.extended_ops = True
        config.quantization.qmode, config.quantization.group_size = "8da4w", 32
        # The embedding table has 8-bit weights. The group size 0 means one scale per row.
        config.quantization.embedding_quantize = "8,0"
    with tempfile.NamedTemporaryFile("w", suffix=".json") as parameters:
        json.dump(
            {
                "dim": MODEL_DIM,
                "hidden_dim": HIDDEN_DIM,
                "n_layers": LAYER_COUNT,
                "n_heads": HEAD_COUNT,
                "n_kv_heads": KV_HEAD_COUNT,
                "vocab_size": VOCAB_SIZE,
                "norm_eps": NORM_EPSILON,
                "rope_theta": ROTARY_BASE,
            },
            parameters,
        )
        parameters.flush()
        config.base.params = parameters.name
        export_llama(config)


class Paged(nn.Module):
    """The decoder with a paged KV cache, `slab`. A page holds PAGE_SIZE tokens' keys and values for every layer."""

    slab: Tensor

    def __init__(self, model: Decoder) -> None:
        super().__init__()
        self.model = copy.deepcopy(model).requires_grad_(False)
        self.register_buffer("slab", torch.zeros(PAGE_COUNT, LAYER_COUNT, 2, PAGE_SIZE, KV_HEAD_COUNT, HEAD_DIM))

    def get_blocks(self) -> Tensor:
        """A block is the keys or the values of one layer in one page."""
        return self.slab.view(-1, PAGE_SIZE, KV_HEAD_COUNT, HEAD_DIM)

    @staticmethod
    def get_block_indices(page_table: Tensor, layer_index: int, kv_index: int) -> Tensor:
        """Returns an index into `get_blocks()` for each page. `kv_index` is 0 for the keys and 1 for the values."""
        return (page_table * (2 * LAYER_COUNT) + (2 * layer_index + kv_index)).flatten()


class Prefill(Paged):
    def forward(self, tokens: Tensor, lengths: Tensor, page_table: Tensor) -> Tensor:
        """For each sequence, `lengths` has its token count without padding, and `page_table` has its page indices."""
        positions = torch.arange(tokens.shape[1])
        mask = (positions <= positions[:, None]) & (positions < lengths[:, None, None, None])

        def attend(layer_index: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            for kv_index, rows in enumerate((k, v)):
                pages = rows.reshape(-1, PAGE_SIZE, KV_HEAD_COUNT, HEAD_DIM)
                self.get_blocks().index_copy_(0, self.get_block_indices(page_table, layer_index, kv_index), pages)
            return compute_attention(q, k, v, mask)

        return self.model(tokens, positions, attend)


class Decode(Paged):
    def forward(self, tokens: Tensor, lengths: Tensor, positions: Tensor, page_table: Tensor) -> Tensor:
        """For each sequence, `positions` has the position of the new token, and `lengths` counts that token too."""
        page, slot = page_table.gather(1, (positions // PAGE_SIZE)[:, None]).flatten(), positions % PAGE_SIZE
        mask = torch.arange(CONTEXT_LENGTH) < lengths[:, None, None, None]

        def attend(layer_index: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            for kv_index, rows in enumerate((k, v)):
                indices = page, torch.full_like(page, layer_index), torch.full_like(page, kv_index), slot
                self.slab.index_put_(indices, rows[:, 0])
            keys, values = (
                self.get_blocks()
                .index_select(0, self.get_block_indices(page_table, layer_index, kv_index))
                .view(len(page_table), CONTEXT_LENGTH, KV_HEAD_COUNT, HEAD_DIM)
                for kv_index in range(2)
            )
            return compute_attention(q, keys, values, mask)

        return self.model(tokens, positions[:, None], attend)


def export_paged_program(model: Decoder, path: Path) -> None:
    """Exports prefill and decode methods for batch sizes 1 and 4, which all share one paged cache."""
    from executorch import exir
    from executorch.exir.passes import MemoryPlanningPass

    def make_int64_input(*shape: int) -> Tensor:
        return torch.ones(shape, dtype=torch.int64)

    methods = {}
    for batch_size in (1, 4):
        methods[f"prefill_bs{batch_size}"] = torch.export.export(
            Prefill(model),
            (
                make_int64_input(batch_size, PROMPT_PAGE_COUNT * PAGE_SIZE),
                make_int64_input(batch_size),
                make_int64_input(batch_size, PROMPT_PAGE_COUNT),
            ),
        )
        methods[f"decode_bs{batch_size}"] = torch.export.export(
            Decode(model),
            (
                make_int64_input(batch_size, 1),
                make_int64_input(batch_size),
                make_int64_input(batch_size),
                make_int64_input(batch_size, CONTEXT_LENGTH // PAGE_SIZE),
            ),
        )
    metadata = {
        "get_vocab_size": VOCAB_SIZE,
        "get_n_layers": LAYER_COUNT,
        "get_max_context_len": CONTEXT_LENGTH,
        "use_kv_cache": True,
        "get_bos_id": END_OF_TEXT_ID,
        "get_eos_ids": [END_OF_TEXT_ID],
    }
    edge = exir.to_edge_transform_and_lower(
        methods, constant_methods=metadata, compile_config=exir.EdgeCompileConfig(_check_ir_validity=False)
    )
    config = exir.ExecutorchBackendConfig(
        memory_planning_pass=MemoryPlanningPass(share_mutable_buffers=True), emit_mutable_buffer_names=True
    )
    path.write_bytes(edge.to_executorch(config).buffer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="plain text with a blank line between paragraphs")
    parser.add_argument("checkpoint", type=Path, help="where the trained weights go; if it exists, they are reused")
    arguments = parser.parse_args()
    output_directory = Path(__file__).resolve().parent
    torch.manual_seed(0)
    torch.set_num_threads(1)

    paragraphs = extract_prose_paragraphs(arguments.text.read_text(encoding="utf-8"))
    tokenizer = train_tokenizer(paragraphs)
    tokenizer.save(str(output_directory / "tokenizer.json"), pretty=False)
    model = Decoder()
    if arguments.checkpoint.exists():
        model.load_state_dict(torch.load(arguments.checkpoint))
    else:
        train_model(model, torch.tensor(tokenizer.encode(END_OF_TEXT.join(paragraphs)).ids))
        torch.save(model.state_dict(), arguments.checkpoint)

    export_llama_program(arguments.checkpoint, output_directory / "opticks.pte", xnnpack=False)
    export_llama_program(arguments.checkpoint, output_directory / "opticks-xnnpack.pte", xnnpack=True)
    export_paged_program(model, output_directory / "opticks-paged.pte")


if __name__ == "__main__":
    main()
