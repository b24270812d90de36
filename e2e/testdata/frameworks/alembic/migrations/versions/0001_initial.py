import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade():
    op.create_table(
        "customers",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.String(100), nullable=False),
        sa.Column("address", sa.String(500), nullable=False),
    )
    op.create_table(
        "orders",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("customer_id", sa.Integer, sa.ForeignKey("customers.id", name="fk_orders_customer"), nullable=False, index=True),
        sa.Column("referrer_id", sa.Integer),
        sa.Column("quantity", sa.Integer, nullable=False),
        sa.Column("status", sa.String(20)),
        sa.Column("note", sa.String(500), nullable=False),
    )


def downgrade():
    op.drop_table("orders")
    op.drop_table("customers")
