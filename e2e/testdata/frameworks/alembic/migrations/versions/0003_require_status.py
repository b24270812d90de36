import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade():
    op.execute("UPDATE orders SET status = 'new' WHERE status IS NULL")
    op.alter_column("orders", "status", existing_type=sa.String(20), nullable=False, server_default="new")


def downgrade():
    op.alter_column("orders", "status", existing_type=sa.String(20), nullable=True, server_default=None)
