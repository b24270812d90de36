"""Answers each line of standard input with a table's rows. See iceberg.go."""
import decimal
import json
import struct
import sys
import traceback
import uuid

import pyarrow as pa
from pyiceberg.table import StaticTable


def plain(t):
    if pa.types.is_list(t) or pa.types.is_large_list(t):
        return pa.large_list(plain(t.value_type))
    if pa.types.is_timestamp(t):
        return pa.int64()
    return pa.int32() if pa.types.is_date(t) else t


def text(v):
    match v:
        case None | str():
            return v
        case list():
            return [text(element) for element in v]
        case float():
            return str(struct.unpack("<Q", struct.pack("<d", v))[0])
        case bytes():
            return v.hex()
        case uuid.UUID():
            return v.hex
        case decimal.Decimal():
            return format(v, "f")
    return str(int(v))


def read(location, snapshot=None, filter="true"):
    table = StaticTable.from_metadata(location)
    rows = table.scan(row_filter=filter, snapshot_id=snapshot).to_arrow()
    columns = [[text(v) for v in column.cast(plain(column.type)).to_pylist()] for column in rows.columns]
    return {"columns": rows.column_names, "properties": table.properties, "version": table.schema().schema_id, "rows": list(zip(*columns))}


for line in sys.stdin:
    try:
        answer = read(**json.loads(line))
    except Exception:
        answer = {"error": traceback.format_exc()}
    print(json.dumps(answer), flush=True)
