# A pipeline: one source, and the copies that instep keeps equal to it. `make demo` runs this file.
#
#   export POSTGRES_URL=postgres://app:secret@db1/shop REPLICA_URL=postgres://app:secret@db2/shop
#   export CLICKHOUSE_ADDR=ch1:9000 LAKE=/var/lib/lake
#   instep check examples/shop.yaml
#   instep run examples/shop.yaml
#
# Variables come from the environment. An unset variable or an unknown key is an error.

# Names the replication slots, the publications and the stored state.
name: shop

source: ${POSTGRES_URL}

# Globs; a leading ! leaves tables out. New tables that match are picked up. Default: every table.
tables: ["public.*", "!public.carts"]

# instep keeps a publication for each copy. To use your own, with their column lists and row filters:
# publications: [shop_orders]

# Each copy has its own slot and position, so a slow one delays no other.
copies:
  analytics:
    url: clickhouse://default@${CLICKHOUSE_ADDR}/shop
    # mirror, the default, shows each table's current rows in a view of the same name.
    mode: mirror
    # Their values never reach the copy, even after a rename.
    exclude_columns: ["public.customers.password_hash"]
    # Copied as text, for values that the ClickHouse type cannot hold, such as a date of infinity.
    text_columns: ["public.customers.member_until"]
    # A ClickHouse expression for each table.
    partition_by:
      public.orders: toYYYYMM(placed_at)

  history:
    url: clickhouse://default@${CLICKHOUSE_ADDR}/shop_history
    # log makes a change log, which keeps every change, with its operation and position.
    mode: log
    exclude_columns: ["public.customers.password_hash"]
    text_columns: ["public.customers.member_until"]

  archive:
    # An Iceberg lake, in a folder that is made on first use. One on s3:// needs a catalog: too.
    url: file://${LAKE}
    # How long each table's earlier states can be read.
    retention: 30d
    exclude_columns: ["public.customers.password_hash"]
    text_columns: ["public.customers.member_until"]

# Replicas that Postgres itself feeds. `instep apply examples/shop.yaml` changes them in a safe order.
subscribers:
  - ${REPLICA_URL}
