"""Writes a Hugging Face model of the Llama family in llama.cpp's format, as float32."""

from pathlib import Path

import gguf
import torch
import transformers


def with_pairs_adjacent(weight: torch.Tensor, head_size: int) -> torch.Tensor:
    """Hugging Face rotates a head's rows i and i + half together, and llama.cpp 2i and 2i + 1."""
    return weight.unflatten(0, (-1, 2, head_size // 2)).transpose(1, 2).flatten(0, 2)


def write(net: transformers.PreTrainedModel, path: Path) -> None:
    config = net.config
    file = gguf.GGUFWriter(path, "llama")
    file.add_tokenizer_model("none")
    file.add_vocab_size(config.vocab_size)
    file.add_context_length(config.max_position_embeddings)
    file.add_block_count(config.num_hidden_layers)
    file.add_embedding_length(config.hidden_size)
    file.add_feed_forward_length(config.intermediate_size)
    file.add_head_count(config.num_attention_heads)
    file.add_head_count_kv(config.num_key_value_heads)
    file.add_key_length(config.head_dim)
    file.add_value_length(config.head_dim)
    file.add_layer_norm_rms_eps(config.rms_norm_eps)
    file.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in net.named_parameters():  # A tied table comes once.
        is_rotated = "q_proj" in name or "k_proj" in name
        stored = with_pairs_adjacent(weight, config.head_dim) if is_rotated else weight
        file.add_tensor(names.get_name(name, (".weight", ".bias")), stored.detach().numpy())
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()
