"""Run by Alembic, on the connection and in the transaction that `Database` opened."""

from alembic import context

from loopguard.store.database import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
with context.begin_transaction():
    context.run_migrations()
