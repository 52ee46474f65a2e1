"""Real networks as ONNX files, fetched or exported from PyTorch once and kept in the user's cache."""

from pathlib import Path

import numpy as np
import platformdirs

FOLDER = platformdirs.user_cache_path("plait-benchmarks")
MINILM = "Xenova/all-MiniLM-L6-v2"
PRETRAINED = {"resnet50": "microsoft/resnet-50", "vit": "google/vit-base-patch16-224", "gpt2": "openai-community/gpt2"}
NAMES = ("minilm", "resnet50", "mobilenetv2", "vit", "gpt2")
TOKENS = 128


def inputs(name: str, batch: int = 1) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    if name not in ("minilm", "gpt2"):
        return [rng.standard_normal((batch, 3, 224, 224), np.float32)]
    tokens = rng.integers(1000, 30000, (batch, TOKENS))
    return [tokens] if name == "gpt2" else [tokens, np.ones_like(tokens), np.zeros_like(tokens)]


def module(name: str):
    """The network as a PyTorch module that takes `inputs(name)` and gives one tensor."""
    import torch
    import transformers

    class Plain(torch.nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, *inputs):
            return self.inner(**dict(zip(parameters, inputs, strict=True)))[0]

    parameters = ["pixel_values"]
    if name == "minilm":
        parameters = ["input_ids", "attention_mask", "token_type_ids"]
        inner = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    elif name == "gpt2":
        parameters = ["input_ids"]
        inner = transformers.AutoModelForCausalLM.from_pretrained(PRETRAINED[name], use_cache=False)
    elif name in PRETRAINED:
        inner = transformers.AutoModelForImageClassification.from_pretrained(PRETRAINED[name])
    else:
        torch.manual_seed(0)
        inner = transformers.MobileNetV2ForImageClassification(transformers.MobileNetV2Config(tf_padding=False))
        # The weights are random, so only measured statistics keep the signal from dying out.
        for layer in inner.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = None
        with torch.no_grad():
            inner.train()(torch.from_numpy(inputs(name, 2)[0]))
    return Plain(inner).eval()


def onnx_file(name: str) -> Path:
    if name == "minilm":
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(MINILM, "onnx/model.onnx"))
    if not (path := FOLDER / f"{name}.onnx").exists():
        import torch

        FOLDER.mkdir(parents=True, exist_ok=True)
        example = tuple(map(torch.from_numpy, inputs(name, 2)))
        any_batch = [({0: torch.export.Dim.DYNAMIC},)]
        torch.onnx.export(module(name), example, path, dynamic_shapes=any_batch, verbose=False)
    return path
