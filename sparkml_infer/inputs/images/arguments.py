"""The SQL types of a picture."""

from pyspark.sql import types as T

from sparkml_infer.inputs.arguments import ArgumentType
from sparkml_infer.inputs.columns import is_image, is_text

IMAGE = ArgumentType("image", T.BinaryType(), (is_image,), takes_structs=True)
IMAGE_OR_PATH = ArgumentType(
    "image or path", T.StringType(), (is_image, is_text), takes_structs=True
)
