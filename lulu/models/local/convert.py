"""From a Llama-style model in safetensors to an 8-bit GGUF file, without torch."""

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from lulu.common.progress import Progress

QUANTIZATION = gguf.GGMLQuantizationType.Q8_0


def convert(folder: Path, target: Path, progress: Progress) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "llama")
    _describe(writer, config)
    _add_vocabulary(writer, folder)
    _add_tensors(writer, folder / "model.safetensors", config, progress)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _add_vocabulary(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    numbers = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(numbers, key=numbers.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def _add_tensors(writer: gguf.GGUFWriter, path: Path, config: dict[str, Any], progress: Progress) -> None:
    # The file is a length, a JSON index of that length, and the data.
    content = np.memmap(path, mode="r")
    start = 8 + int(content[:8].view("<u8")[0])
    index = {name: each for name, each in json.loads(bytes(content[8:start])).items() if name != "__metadata__"}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    with progress("Converting the embedded model", len(index)) as advance:
        for name, entry in index.items():
            begin, end = entry["data_offsets"]
            tensor = _from_bfloat16(content[start + begin : start + end]).reshape(entry["shape"])
            if count := heads.get(name.split(".")[-2]):
                tensor = _interleave(tensor, count)
            renamed = names.get_name(name, try_suffixes=(".weight",)) or name
            if tensor.ndim == 1:
                writer.add_tensor(renamed, tensor)
            else:
                writer.add_tensor(renamed, gguf.quantize(tensor, QUANTIZATION), raw_dtype=QUANTIZATION)
            advance(1)


def _from_bfloat16(data: NDArray[Any]) -> NDArray[Any]:
    """A bfloat16 is the upper half of a float32."""
    return (np.asarray(data).view("<u2").astype(np.uint32) << 16).view(np.float32)


def _interleave(weights: NDArray[Any], heads: int) -> NDArray[Any]:
    """llama.cpp rotates neighbouring pairs of a head's values, where the original rotates its two halves."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
