"""Downloads a BERT or SmolLM model from Hugging Face, and writes it in llama.cpp's GGUF format.

Usage: convert_model.py MODEL_NAME OUTPUT_PATH

llama.cpp's own converter requires PyTorch, and conda-forge's package does not include it.
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
from huggingface_hub import snapshot_download

type Config = dict[str, Any]

ARCHITECTURES = {"bert": gguf.MODEL_ARCH.BERT, "llama": gguf.MODEL_ARCH.LLAMA}
UNUSED_TENSOR_PREFIXES = ("pooler.", "embeddings.position_ids")


def add_hyperparameters(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    if config["model_type"] == "bert":
        writer.add_layer_norm_eps(config["layer_norm_eps"])
        writer.add_causal_attention(False)
        writer.add_pooling_type(gguf.PoolingType.MEAN)
        writer.add_token_type_count(config["type_vocab_size"])
    else:
        writer.add_head_count_kv(config["num_key_value_heads"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer: gguf.GGUFWriter, config: Config, model_directory: Path) -> None:
    tokenizer = json.loads((model_directory / "tokenizer.json").read_text())
    token_ids: dict[str, int] = tokenizer["model"]["vocab"]
    tokens = sorted(token_ids, key=token_ids.__getitem__)
    control_tokens = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_token_types([gguf.TokenType.CONTROL if token in control_tokens else gguf.TokenType.NORMAL for token in tokens])
    if config["model_type"] == "bert":
        writer.add_tokenizer_model("bert")
        # WordPiece marks the continuation of a word, and llama.cpp its start.
        tokens = [token if token in control_tokens else token[2:] if token.startswith("##") else "▁" + token for token in tokens]
    else:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    gguf.SpecialVocab(model_directory, load_merges=config["model_type"] == "llama").add_to_gguf(writer, quiet=True)


def add_tensors(writer: gguf.GGUFWriter, config: Config, model_directory: Path) -> None:
    name_map = gguf.get_tensor_name_map(ARCHITECTURES[config["model_type"]], config["num_hidden_layers"])
    for name, tensor in safetensors.deserialize((model_directory / "model.safetensors").read_bytes()):
        if name.startswith(UNUSED_TENSOR_PREFIXES):
            continue
        weights = gguf.dequantize(np.frombuffer(tensor["data"], np.uint8), gguf.GGMLQuantizationType[tensor["dtype"]]).reshape(tensor["shape"])
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates adjacent dimensions of a head, where Transformers pairs its two halves.
            head_size = config["hidden_size"] // config["num_attention_heads"]
            weights = weights.reshape(-1, 2, head_size // 2, config["hidden_size"]).swapaxes(1, 2).reshape(weights.shape)
        gguf_name = name_map.get_name(name, try_suffixes=(".weight", ".bias"))
        if gguf_name is None:
            raise ValueError(f"tensor {name} has no GGUF name")
        # llama.cpp requires 32 bits for vectors and for the tables of positions and token types.
        is_quantized = weights.ndim == 2 and gguf_name.startswith(("blk.", "token_embd."))
        tensor_type = gguf.GGMLQuantizationType.Q8_0 if is_quantized else gguf.GGMLQuantizationType.F32
        writer.add_tensor(gguf_name, gguf.quantize(weights, tensor_type), raw_dtype=tensor_type)


def convert_model(model_name: str, output_path: Path) -> None:
    model_directory = Path(snapshot_download(model_name, allow_patterns=["*.json", "merges.txt", "model.safetensors"]))
    config = json.loads((model_directory / "config.json").read_text())
    writer = gguf.GGUFWriter(output_path, gguf.MODEL_ARCH_NAMES[ARCHITECTURES[config["model_type"]]])
    add_hyperparameters(writer, config)
    add_tokenizer(writer, config, model_directory)
    add_tensors(writer, config, model_directory)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert_model(sys.argv[1], Path(sys.argv[2]))
