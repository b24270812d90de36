import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def retype_key(old, new):
    op.drop_constraint("fk_orders_customer", "orders", type_="foreignkey")
    op.drop_constraint("fk_orders_referrer", "orders", type_="foreignkey")
    op.alter_column("customers", "id", existing_type=old, type_=new, existing_nullable=False, autoincrement=True)
    op.alter_column("orders", "customer_id", existing_type=old, type_=new, existing_nullable=False)
    op.alter_column("orders", "referrer_id", existing_type=old, type_=new, existing_nullable=True)
    op.create_foreign_key("fk_orders_customer", "orders", "customers", ["customer_id"], ["id"])
    op.create_foreign_key("fk_orders_referrer", "orders", "customers", ["referrer_id"], ["id"])


def upgrade():
    retype_key(sa.Integer, sa.BigInteger)


def downgrade():
    retype_key(sa.BigInteger, sa.Integer)
