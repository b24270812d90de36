import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def reflect(connection, name):
    return sa.Table(name, sa.MetaData(), autoload_with=connection)


def upgrade():
    connection = op.get_bind()
    warehouses = reflect(connection, "warehouses")
    orders = reflect(connection, "orders")
    ids = [connection.execute(warehouses.insert().values(city=city)).inserted_primary_key.id for city in ("Malmö", "L'Aquila")]
    first = connection.scalars(sa.select(orders.c.id).where(orders.c.id <= 20)).all()
    connection.execute(
        orders.update().where(orders.c.id == sa.bindparam("order")),
        [{"order": order, "warehouse_id": ids[order % 2]} for order in first],
    )


def downgrade():
    op.execute("UPDATE orders SET warehouse_id = NULL WHERE id <= 20")
    op.execute("DELETE FROM warehouses")
