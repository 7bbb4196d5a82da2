"""InternLM-XComposer2: a CLIP vision tower, an MLP projector, and an InternLM2 decoder with Partial LoRA.

Modules bear upstream's names, so its weights load, and are saved, with no renaming. Every batch calls every module,
with or without an image: DDP, FSDP and ZeRO-3 would wait forever for a rank that skipped one.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from transformers import CLIPVisionConfig, PretrainedConfig, PreTrainedModel
from transformers.models.clip.modeling_clip import CLIPEncoder
from transformers.models.llama.modeling_llama import LlamaRMSNorm, rotate_half

IMAGE = -1  # in `input_ids`, the place of one image patch
NO_LOSS = -100


class XComposerConfig(PretrainedConfig):
    """Holds the sizes that it is given. checkpoint.py finds them."""

    model_type = "internlmxcomposer2"


class PartialLoraLinear(nn.Linear):
    """A linear layer, plus a low-rank term at image positions only."""

    def __init__(self, config: Any, inputs: int, outputs: int, bias: bool = False) -> None:
        super().__init__(inputs, outputs, bias=bias)
        self.Plora_A = nn.Linear(inputs, config.plora_rank, bias=False)
        self.Plora_B = nn.Linear(config.plora_rank, outputs, bias=False)
        self.dropout = nn.Dropout(config.plora_dropout)
        self.scale = config.plora_alpha / config.plora_rank

    def forward(self, states: Any, image_places: Any) -> Any:
        product = super().forward(states)
        extra = self.Plora_B(self.Plora_A(self.dropout(states[image_places]))) * self.scale
        return product.index_put(image_places, product[image_places] + extra)


class Attention(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        width, self.kv_heads = config.hidden_size, config.num_key_value_heads
        self.head_size = width // config.num_attention_heads
        self.wqkv = PartialLoraLinear(config, width, width + 2 * self.kv_heads * self.head_size, config.bias)
        self.wo = PartialLoraLinear(config, width, width, config.bias)

    def forward(self, states: Any, image_places: Any, rotation: Any, cache: Cache | None) -> Any:
        # The fused rows are grouped by key-value head: its queries, then its key, then its value.
        fused = self.wqkv(states, image_places).unflatten(-1, (self.kv_heads, -1, self.head_size))
        query = rotate(fused[..., :-2, :].flatten(2, 3).transpose(1, 2), rotation)
        key, value = rotate(fused[..., -2, :].transpose(1, 2), rotation), fused[..., -1, :].transpose(1, 2)
        if cache is not None:
            key, value = cache.extend(self, key, value)
        key, value = (each.repeat_interleave(query.shape[1] // self.kv_heads, dim=1) for each in (key, value))
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=query.shape[2] > 1)
        return self.wo(mixed.transpose(1, 2).flatten(2), image_places)


def rotate(heads: Any, rotation: Any) -> Any:
    cosines, sines = rotation
    return (heads * cosines + rotate_half(heads) * sines).to(heads.dtype)


class Cache:
    """Each attention layer's keys and values so far. After the prompt, it takes one token at a time."""

    def __init__(self) -> None:
        self.length = 0
        self.layers: dict[Attention, tuple[Any, Any]] = {}

    def extend(self, layer: Attention, key: Any, value: Any) -> tuple[Any, Any]:
        if layer in self.layers:
            key, value = (torch.cat(pair, dim=2) for pair in zip(self.layers[layer], (key, value)))
        self.layers[layer] = key, value
        return key, value


class FeedForward(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.w1 = PartialLoraLinear(config, config.hidden_size, config.intermediate_size)
        self.w3 = PartialLoraLinear(config, config.hidden_size, config.intermediate_size)
        self.w2 = PartialLoraLinear(config, config.intermediate_size, config.hidden_size)

    def forward(self, states: Any, image_places: Any) -> Any:
        return self.w2(functional.silu(self.w1(states, image_places)) * self.w3(states, image_places), image_places)


class DecoderLayer(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.attention_norm = LlamaRMSNorm(config.hidden_size, config.rms_norm_eps)
        self.attention = Attention(config)
        self.ffn_norm = LlamaRMSNorm(config.hidden_size, config.rms_norm_eps)
        self.feed_forward = FeedForward(config)

    def forward(self, states: Any, image_places: Any, rotation: Any, cache: Cache | None) -> Any:
        states = states + self.attention(self.attention_norm(states), image_places, rotation, cache)
        return states + self.feed_forward(self.ffn_norm(states), image_places)


class Decoder(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.tok_embeddings = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(config.num_hidden_layers))
        self.norm = LlamaRMSNorm(config.hidden_size, config.rms_norm_eps)
        self.head_size, self.rope_base = config.hidden_size // config.num_attention_heads, config.rope_base
        self.gradient_checkpointing = False

    def forward(self, states: Any, image_places: Any, cache: Cache | None) -> Any:
        start, length = cache.length if cache else 0, states.shape[1]
        # Not a buffer, which DeepSpeed would round to the weights' dtype.
        speeds = self.rope_base ** -(torch.arange(0, self.head_size, 2, device=states.device).float() / self.head_size)
        angles = torch.arange(start, start + length, device=states.device)[:, None] * speeds.repeat(2)
        # FSDP rounds a layer's inputs too, which a cosine survives and a large angle does not.
        rotation = angles.cos(), angles.sin()
        for layer in self.layers:
            if self.gradient_checkpointing and self.training:
                states = checkpoint(layer, states, image_places, rotation, None, use_reentrant=False)
            else:
                states = layer(states, image_places, rotation, cache)
        if cache:
            cache.length += length
        return self.norm(states)


class PatchEmbeddings(nn.Module):
    """CLIP's, but for any image up to the size of its position table."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        width, patch = config.vision_width, config.patch_size
        self.class_embedding = nn.Parameter(torch.randn(width))
        self.patch_embedding = nn.Conv2d(3, width, patch, stride=patch, bias=False)
        self.position_embedding = nn.Embedding(1 + config.vision_grid**2, width)

    def forward(self, images: Any) -> Any:
        patches = self.patch_embedding(images.to(self.class_embedding.dtype)).flatten(2).transpose(1, 2)
        states = torch.cat([self.class_embedding.to(patches.dtype).expand(len(images), 1, -1), patches], dim=1)
        return states + self.position_embedding(torch.arange(states.shape[1], device=states.device))


class VisionModel(nn.Module):
    """Not CLIPVisionModel, whose weights' names differ between releases of transformers."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.embeddings = PatchEmbeddings(config)
        self.pre_layrnorm = nn.LayerNorm(config.vision_width)  # CLIP's spelling
        self.encoder = CLIPEncoder(
            CLIPVisionConfig(
                hidden_size=config.vision_width,
                intermediate_size=config.vision_intermediate_size,
                num_hidden_layers=config.vision_layers,
                num_attention_heads=config.vision_heads,
                attn_implementation="sdpa",
            )
        )
        if config.has_post_layernorm:
            self.post_layernorm = nn.LayerNorm(config.vision_width)  # never applied, only saved again

    def forward(self, images: Any) -> Any:
        return self.encoder(self.pre_layrnorm(self.embeddings(images)))[0][:, 1:]


class XComposer(PreTrainedModel):
    config_class = XComposerConfig
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = True  # Trainer then passes `num_items_in_batch`
    _no_split_modules = ["DecoderLayer", "CLIPEncoderLayer"]  # how a subclass names FSDP's units

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        width = config.hidden_size
        self.vit = nn.ModuleDict({"vision_tower": nn.ModuleDict({"vision_model": VisionModel(config)})})
        self.vision_proj = nn.Sequential(
            nn.Linear(config.vision_width, config.projector_width), nn.GELU(), nn.Linear(config.projector_width, width)
        )
        self.model = Decoder(config)
        self.output = nn.Linear(width, config.vocab_size, bias=False)
        self.post_init()

    def get_input_embeddings(self) -> Any:
        return self.model.tok_embeddings

    def forward(
        self,
        input_ids: Any,
        pixel_values: Any = None,
        labels: Any = None,
        num_items_in_batch: Any = None,
        cache: Cache | None = None,
    ) -> dict[str, Any]:
        """`logits` or, given labels, `loss`. `num_items_in_batch` counts the labels of the whole global batch."""
        image_places = (input_ids == IMAGE).nonzero(as_tuple=True)
        states = self.model(self.embed(input_ids, pixel_values), image_places, cache)
        if labels is None:
            return {"logits": self.output(states[:, -1:] if cache else states)}
        # Only answers need logits, which are the largest tensor of a step.
        answers = labels[:, 1:] != NO_LOSS
        logits = self.output(states[:, :-1][answers]).float()
        losses = functional.cross_entropy(logits, labels[:, 1:][answers], reduction="none")
        by_row = losses.new_zeros(answers.shape).masked_scatter(answers, losses.detach()).sum(1)
        count = len(losses) if num_items_in_batch is None else num_items_in_batch
        return {"loss": losses.sum() / count, "row_losses": by_row}

    def embed(self, input_ids: Any, pixel_values: Any) -> Any:
        embeddings = self.model.tok_embeddings(input_ids.clamp(min=0))
        if pixel_values is None:
            return embeddings
        is_image = input_ids == IMAGE
        if is_image.any():
            # Which patches of which images the rows have places for: some images are padding, and one may be cut.
            rows, images, patches = len(input_ids), pixel_values.shape[1], self.config.vision_grid**2
            slots = torch.arange(images * patches, device=input_ids.device)
            placed = (slots < is_image.sum(1, keepdim=True)).view(rows, images, patches)
            features = self.see(pixel_values[placed[..., 0]])[placed[placed[..., 0]]]
        else:
            # One blank patch, of which nothing is used, keeps this rank in step with those that have images.
            features = self.see(pixel_values.new_zeros(1, 3, self.config.patch_size, self.config.patch_size))[0, :0]
        return embeddings.index_put((is_image,), features.to(embeddings.dtype))

    def see(self, images: Any) -> Any:
        return self.vision_proj(self.vit.vision_tower.vision_model(images))
