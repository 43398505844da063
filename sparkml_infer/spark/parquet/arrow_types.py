"""The types that pyarrow and Spark read alike."""

import pyarrow as pa
from pyspark.sql import types as T

from sparkml_infer.spark.parquet.layout import Obstacle

_PLAIN = {
    T.NullType(): pa.null(),
    T.BooleanType(): pa.bool_(),
    T.ByteType(): pa.int8(),
    T.ShortType(): pa.int16(),
    T.IntegerType(): pa.int32(),
    T.LongType(): pa.int64(),
    T.FloatType(): pa.float32(),
    T.DoubleType(): pa.float64(),
    T.StringType(): pa.string(),
    T.BinaryType(): pa.binary(),
    T.DateType(): pa.date32(),
    T.TimestampType(): pa.timestamp("us", "UTC"),
    T.TimestampNTZType(): pa.timestamp("us"),
}
#: What else pyarrow may call the values that Spark reads as one of those.
_OTHER_NAMES = {
    pa.int16(): {"uint8"},
    pa.int32(): {"uint16", "null"},
    pa.int64(): {"uint32"},
    pa.decimal128(20, 0): {"uint64"},
    pa.string(): {"large_string", "string_view"},
    pa.binary(): {"large_binary", "binary_view", "fixed_size_binary"},
    pa.date32(): {"date64"},
}
_PADDED_ON_READING = "__CHAR_VARCHAR_TYPE_STRING"


def arrow_field(field: T.StructField) -> pa.Field:
    if "char(" in (field.metadata or {}).get(_PADDED_ON_READING, "").replace("varchar", ""):
        raise Obstacle(f"Spark pads the values of the char column {field.name!r}")
    return pa.field(field.name, _arrow_type(field.dataType, field.name))


def _arrow_type(data_type: T.DataType, name: str) -> pa.DataType:
    match data_type:
        case T.UserDefinedType():
            return _arrow_type(data_type.sqlType(), name)
        case T.StructType():
            return pa.struct(map(arrow_field, data_type.fields))
        case T.ArrayType():
            return pa.list_(_arrow_type(data_type.elementType, name))
        case T.MapType():
            return pa.map_(
                *(_arrow_type(t, name) for t in (data_type.keyType, data_type.valueType))
            )
        case T.DecimalType():
            return pa.decimal128(data_type.precision, data_type.scale)
    if data_type not in _PLAIN:
        raise Obstacle(f"only Spark reads the {data_type.simpleString()} in {name!r}")
    return _PLAIN[data_type]


def reads_alike(found: pa.DataType, wanted: pa.DataType) -> bool:
    """Whether a cast of what pyarrow finds gives the values that Spark reads."""
    if pa.types.is_dictionary(found):
        return reads_alike(found.value_type, wanted)
    if pa.types.is_map(wanted):
        return (
            pa.types.is_map(found)
            and reads_alike(found.key_type, wanted.key_type)
            and reads_alike(found.item_type, wanted.item_type)
        )
    if pa.types.is_list(wanted):
        is_list = type(found) in (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
        return is_list and reads_alike(found.value_type, wanted.value_type)
    if pa.types.is_struct(wanted):
        return (
            pa.types.is_struct(found)
            and [field.name for field in found] == [field.name for field in wanted]
            and all(reads_alike(a.type, b.type) for a, b in zip(found, wanted, strict=True))
        )
    if pa.types.is_timestamp(wanted):  # INT96 has no zone for pyarrow.
        is_coarse = pa.types.is_timestamp(found) and found.unit != "ns"
        return is_coarse and (wanted.tz is not None or found.tz is None)
    if pa.types.is_decimal(wanted) and pa.types.is_decimal(found):
        return bool(found.precision == wanted.precision and found.scale == wanted.scale)
    return found == wanted or str(found).partition("[")[0] in _OTHER_NAMES.get(wanted, ())
