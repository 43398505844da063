"""What an ONNX graph does with an input of strings."""

from dataclasses import dataclass

from sparkml_infer.graph.nodes import attributes, read_graph
from sparkml_infer.model.bundle import ModelBundle

_LOOK_UPS = ("CategoryMapper", "LabelEncoder", "OneHotEncoder")
_TEXT_OPERATORS = ("StringNormalizer", "StringSplit", "TfIdfVectorizer")
#: These move strings without changing them.
_MOVERS = (
    *("ArrayFeatureExtractor", "Concat", "Flatten", "Gather", "Identity", "Reshape", "Slice"),
    *("Split", "Squeeze", "Unsqueeze"),
)


@dataclass(frozen=True)
class StringUse:
    #: Whether the strings are split into words.
    is_text: bool = False
    #: The strings that the graph looks up. None if it does something else with them, or nothing.
    categories: tuple[str, ...] | None = None


def string_use(bundle: ModelBundle, input_name: str) -> StringUse:
    """Follow an input to the nodes that read its strings."""
    holders = {input_name}
    categories: set[bytes] = set()
    are_all_listed = True
    for node in read_graph(bundle).graph.node:
        if holders.isdisjoint(node.input):
            continue
        if node.op_type in _TEXT_OPERATORS or node.op_type.endswith("Tokenizer"):
            return StringUse(is_text=True)
        if node.op_type in _MOVERS:
            holders.update(node.output)
        elif node.op_type in _LOOK_UPS:
            lists = attributes(node, "cats_strings", "classes_strings", "keys_strings")
            categories.update(*lists.values())
            if "values_strings" in attributes(node, "values_strings"):  # It imputes or renames.
                are_all_listed = False
        else:
            are_all_listed = False
    if not (categories and are_all_listed):
        return StringUse()
    return StringUse(categories=tuple(sorted(name.decode(errors="replace") for name in categories)))
