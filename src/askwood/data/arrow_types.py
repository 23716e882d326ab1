"""Casting Arrow data to the types that polars supports."""

import pyarrow as pa


def cast_for_polars(table: pa.Table | pa.RecordBatch) -> pa.Table | pa.RecordBatch:
    schema = pa.schema(map(_make_field_compatible, table.schema))
    return table if schema == table.schema else table.cast(schema)


def _make_field_compatible(field: pa.Field) -> pa.Field:
    """Replace the types that polars rejects or reads unsafely.

    The string view of a null may point anywhere. Validation skips it, and polars dereferences it.
    """
    match data_type := field.type:
        case pa.DictionaryType():
            values = _make_field_compatible(field.with_type(data_type.value_type)).type
            return field.with_type(pa.dictionary(data_type.index_type, values, data_type.ordered))
        case pa.ListType() | pa.LargeListType() | pa.FixedSizeListType():
            item = _make_field_compatible(data_type.value_field)
            return field if item == data_type.value_field else field.with_type(pa.large_list(item))
        case pa.StructType():
            return field.with_type(pa.struct(list(map(_make_field_compatible, data_type))))
        case pa.Decimal256Type():
            return field.with_type(pa.float64())
        case pa.TimestampType() if (data_type.tz or "").startswith(("+", "-")):
            return field.with_type(pa.timestamp(data_type.unit, "UTC"))
    replacements = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return field.with_type(replacements.get(data_type, data_type))
