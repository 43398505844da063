"""Real models from the Hugging Face Hub, exported where it has no ONNX file, and real inputs."""

import warnings
from importlib.resources import files
from pydoc_data.topics import topics

MINILM = "hf://Xenova/all-MiniLM-L6-v2"


def paragraphs():
    """The prose of Python's language reference, which ships with Python (PSF licence)."""
    blocks = (block for _, text in sorted(topics.items()) for block in text.split("\n\n"))
    prose = (" ".join(block.split()) for block in blocks if not block.startswith("  "))
    return list(dict.fromkeys(text for text in prose if text.endswith((".", ":"))))


def photos():
    """The JPEG files that ship with scikit-learn (CC BY 2.0; danielbuechele and vultilion)."""
    folder = files("sklearn.datasets.images")
    return [(folder / name).read_bytes() for name in ("china.jpg", "flower.jpg")]


def export(module, processor, example, folder):
    """As a user would: the graph with open sizes, and the configs beside it."""
    import torch

    rows, tokens = torch.export.Dim("rows"), torch.export.Dim("tokens", max=512)
    axes = {name: {0: rows, 1: tokens} if t.ndim == 2 else {0: rows} for name, t in example.items()}
    module.config.save_pretrained(folder)
    processor.save_pretrained(folder)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            kwargs=dict(example),
            f=folder / "model.onnx",
            dynamic_shapes=axes,
            output_names=["logits"],
            verbose=False,
        )
    return folder


def export_resnet(folder):
    import torch
    import transformers

    name = "microsoft/resnet-50"
    module = transformers.AutoModelForImageClassification.from_pretrained(name)
    processor = transformers.ConvNextImageProcessorPil.from_pretrained(name)
    export(module, processor, {"pixel_values": torch.ones(2, 3, 224, 224)}, folder)
    return module, processor
