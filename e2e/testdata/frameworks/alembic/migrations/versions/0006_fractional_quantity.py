import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade():
    op.alter_column("orders", "quantity", existing_type=sa.Integer, type_=sa.Numeric(12, 2), existing_nullable=False)


def downgrade():
    op.alter_column("orders", "quantity", existing_type=sa.Numeric(12, 2), type_=sa.Integer, existing_nullable=False)
