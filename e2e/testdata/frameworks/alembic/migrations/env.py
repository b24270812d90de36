import os

from alembic import context
from sqlalchemy import engine_from_config, pool

config = context.config
driver = {"postgresql": "postgresql+psycopg", "mysql": "mysql"}[os.environ["DB_ENGINE"]]
config.set_main_option("sqlalchemy.url", driver + "://{DB_USER}:{DB_PASSWORD}@{DB_HOST}:{DB_PORT}/{DB_NAME}".format(**os.environ))

if "DATABASE_URL" in os.environ:
    url = os.environ["DATABASE_URL"].replace("postgresql:", "postgresql+psycopg:", 1)
    config.set_main_option("sqlalchemy.url", url.replace("%", "%%"))

engine = engine_from_config(config.get_section(config.config_ini_section), poolclass=pool.NullPool)
with engine.connect() as connection:
    context.configure(
        connection=connection,
        transaction_per_migration=True,
    )
    with context.begin_transaction():
        context.run_migrations()
