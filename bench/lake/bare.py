"""Writes the output of a COPY, given as a command, to Parquet. Prints the seconds for all and for the write."""
import os
import subprocess
import sys
import time

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

types = {
    "id": pa.int64(), "customer_id": pa.int32(), "quantity": pa.int32(), "total": pa.decimal128(12, 2),
    "status": pa.string(), "reference": pa.string(), "placed_at": pa.timestamp("us", "UTC"), "paid": pa.bool_(),
}
options = pyarrow.csv.ConvertOptions(column_types=types, true_values=["t"], false_values=["f"])

began = time.monotonic()
with subprocess.Popen(sys.argv[2:], stdout=subprocess.PIPE) as copy:
    rows = pyarrow.csv.read_csv(copy.stdout, convert_options=options)
read = time.monotonic()
with open(sys.argv[1], "wb") as file:
    pyarrow.parquet.write_table(rows, file, compression="zstd", compression_level=1)
    file.flush()
    os.fsync(file.fileno())
ended = time.monotonic()
print(ended - began, ended - read)
sys.exit(copy.returncode)
