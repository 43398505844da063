import pytest
from onnx import TensorProto, helper

from sparkml_infer import (
    ModelError,
    variable_to_array_schema,
    variable_to_element_type,
    variable_to_schema,
)
from sparkml_infer.graph.nodes import to_variable

FUNCTIONS = [variable_to_element_type, variable_to_schema, variable_to_array_schema]


def variable(element, shape):
    return to_variable(helper.make_tensor_value_info("v", getattr(TensorProto, element), shape))


@pytest.mark.parametrize(
    ("element", "expected"),
    [
        ("BOOL", "boolean"),
        ("INT8", "tinyint"),
        ("INT16", "smallint"),
        ("INT32", "int"),
        ("INT64", "bigint"),
        ("UINT8", "smallint"),
        ("UINT16", "int"),
        ("UINT32", "bigint"),
        ("UINT64", "decimal(20,0)"),
        ("FLOAT16", "float"),
        ("FLOAT", "float"),
        ("DOUBLE", "double"),
        ("STRING", "string"),
    ],
)
def test_element_types(element, expected):
    types = [function(variable(element, ["N", 2, 3])).simpleString() for function in FUNCTIONS]
    assert types == [expected, f"array<array<{expected}>>", f"array<{expected}>"]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ([], "float"),
        (["N"], "float"),
        (["N", 1], "array<float>"),
        ([8, None, "L"], "array<array<float>>"),
        ([-1, -1], "array<float>"),
        (None, "array<float>"),
    ],
)
def test_shapes(shape, expected):
    assert variable_to_schema(variable("FLOAT", shape)).simpleString() == expected
    assert variable_to_array_schema(variable("FLOAT", shape)).simpleString() == "array<float>"


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(
    ("info", "named"),
    [
        (helper.make_tensor_value_info("odd", TensorProto.BFLOAT16, [1]), "bfloat16"),
        (helper.make_tensor_value_info("odd", TensorProto.COMPLEX64, [1]), "complex64"),
        (helper.make_sparse_tensor_value_info("odd", TensorProto.FLOAT, [1]), "sparse_tensor"),
        (helper.make_tensor_sequence_value_info("odd", TensorProto.FLOAT, [1]), "sequence"),
    ],
)
def test_other_types_are_refused_by_name(function, info, named):
    with pytest.raises(ModelError, match=rf"'odd' \({named}"):
        function(to_variable(info))
