import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade():
    op.create_table(
        "warehouses",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("city", sa.String(100), nullable=False),
    )
    op.add_column("orders", sa.Column("warehouse_id", sa.Integer))
    op.create_index("ix_orders_referrer_id", "orders", ["referrer_id"])
    op.create_index("ix_orders_warehouse_id", "orders", ["warehouse_id"])
    op.create_foreign_key("fk_orders_referrer", "orders", "customers", ["referrer_id"], ["id"])
    op.create_foreign_key("fk_orders_warehouse", "orders", "warehouses", ["warehouse_id"], ["id"])


def downgrade():
    op.drop_constraint("fk_orders_warehouse", "orders", type_="foreignkey")
    op.drop_constraint("fk_orders_referrer", "orders", type_="foreignkey")
    op.drop_index("ix_orders_warehouse_id", "orders")
    op.drop_index("ix_orders_referrer_id", "orders")
    op.drop_column("orders", "warehouse_id")
    op.drop_table("warehouses")
